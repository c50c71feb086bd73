# Whole writers, roles or users, dealt out evenly among the clients.
name: natural
