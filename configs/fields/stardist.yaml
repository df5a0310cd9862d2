data: data/nuclei
normalize: {method: stretch, percentiles: [3, 99.8], over: image}
