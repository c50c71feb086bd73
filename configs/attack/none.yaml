# Every client is honest.
name: none
