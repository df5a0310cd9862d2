"""A model to copy. It takes normalized images; left uncompiled, it gets the config's optimizer."""

import keras


def build_model(input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(output_shape[0], activation="softmax"),
        ]
    )
