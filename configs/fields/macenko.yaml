data: data/slides/tiles
normalize:
  - macenko: {reference: data/slides/reference.png}
