data: data/abdomens   # imagesTr/ beside labelsTr/, in NIfTI
normalize: {mask: mask, clip: [0.5, 99.5], fit_on: unclipped}
