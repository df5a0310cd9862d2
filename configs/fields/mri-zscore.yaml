data: data/brains   # skull-stripped, in NIfTI
normalize: {over: image, nodata: 0}
