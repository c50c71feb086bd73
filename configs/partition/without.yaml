# Each client holds every row except those of one group of labels, as in the FLHHE paper.
name: without
groups: [[1, 3, 7], [2, 5, 8], [4, 6, 9]]
