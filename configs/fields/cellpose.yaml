data: data/nuclei   # 16-bit TIFF
normalize: {method: stretch, percentiles: [1, 99], over: image}
