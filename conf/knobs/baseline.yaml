batch_size: 8
hyena_layers: [3, 7]
conv: fft
train_cache: false
filter_cache: false
htm_subsample: 64
