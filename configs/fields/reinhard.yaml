data: data/slides/tiles   # PNG
normalize:
  - reinhard: {reference: data/slides/reference.png}
