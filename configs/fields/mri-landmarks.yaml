data: data/brains
normalize:
  - landmarks: {nodata: 0}
