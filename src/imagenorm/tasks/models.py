"""The default models: small, and there to be replaced through the config's `train.model`."""

from collections.abc import Mapping
from typing import Any

import keras

from imagenorm.errors import ImagenormError

Shape = tuple[int, ...]
Shapes = Shape | Mapping[str, Shape]  # Of one input, or of several by name.


def vector_model(input_shape: Shapes, outputs: int, *, anywhere: bool = False) -> keras.Model:
    """Builds a model with `outputs` scores for each example. With `anywhere`, it max-pools to find things anywhere."""
    inputs, branches = _inputs(input_shape)
    hidden = keras.layers.Dense(128, activation="relu")(
        _concatenate([_to_vector(branch, anywhere) for branch in branches])
    )
    return keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Dropout(0.2)(hidden)))


def image_model(input_shape: Shapes, output_shape: Shape) -> keras.Model:
    """Builds an image-to-image model of three convolutions and an output layer, all at the size of the output."""
    inputs, branches = _inputs(input_shape)
    x = _first_features(branches, output_shape)
    for _ in range(2):
        x = _convolve(x, 16)
    return keras.Model(inputs, _layer_class("Conv", x)(output_shape[-1], 1)(x))


def u_net(input_shape: Shapes, output_shape: Shape) -> keras.Model:
    """Builds a U-Net for images or volumes with sides of any length. It halves them up to three times."""
    inputs, branches = _inputs(input_shape)
    x, skips = _first_features(branches, output_shape), list[Any]()
    while len(skips) < 3 and max(side or 0 for side in x.shape[1:-1]) >= 8 and None not in x.shape[1:]:
        skips.append(x)
        x = _layer_class("MaxPooling", x)(2, padding="same")(x)
        x = _convolve(_convolve(x, 16 * (len(skips) + 1)), 16 * (len(skips) + 1))
    for skip in reversed(skips):
        x = _layer_class("UpSampling", x)(2)(_layer_class("Conv", x)(skip.shape[-1], 1)(x))
        x = x[(slice(None), *(slice(side) for side in skip.shape[1:-1]))]  # An odd side was rounded up.
        x = _convolve(_concatenate([x, skip]), skip.shape[-1])
    return keras.Model(inputs, _layer_class("Conv", x)(output_shape[-1], 1)(x))


def _inputs(input_shape: Shapes) -> tuple[Any, list[Any]]:
    """Returns the model's Keras inputs twice: in the form that `keras.Model` takes, and as a list."""
    if not isinstance(input_shape, Mapping):
        lone = keras.Input(input_shape)
        return lone, [lone]
    inputs = {name: keras.Input(shape, name=name.replace("/", "_")) for name, shape in input_shape.items()}
    return inputs, list(inputs.values())


def _first_features(branches: list[Any], output_shape: Shape) -> Any:
    """Resizes the images to the output's size and convolves them. Numeric inputs shift the features of every pixel."""
    images = [_resize(x, output_shape[:-1]) for x in branches if len(x.shape) > 2]
    x = _layer_class("Conv", images[0])(16, 3, padding="same")(_concatenate(images))
    if numbers := [branch for branch in branches if len(branch.shape) == 2]:
        x += keras.layers.Reshape((*[1] * (len(x.shape) - 2), 16))(keras.layers.Dense(16)(_concatenate(numbers)))
    return keras.layers.ReLU()(x)


def _resize(x: Any, size: Shape) -> Any:
    if x.shape[1:-1] == size:
        return x
    if len(size) != 2 or len(x.shape) != 4:
        raise ImagenormError(
            f"The default model cannot go from size {x.shape[1:-1]} to {size}. Give both one size, or set train.model."
        )
    return keras.layers.Resizing(*size)(x)


def _convolve(x: Any, filters: int) -> Any:
    return _layer_class("Conv", x)(filters, 3, padding="same", activation="relu")(x)


def _layer_class(kind: str, x: Any) -> Any:
    """Returns the Keras class of this kind for the rank of `x`, such as Conv2D for "Conv" and images."""
    return getattr(keras.layers, f"{kind}{len(x.shape) - 2}D")


def _concatenate(branches: list[Any]) -> Any:
    return keras.layers.Concatenate()(branches) if len(branches) > 1 else branches[0]


def _to_vector(x: Any, anywhere: bool) -> Any:
    """Convolves and pools an input until it is one vector for each example."""
    filters = 32
    while len(x.shape) > 2:
        longest = max(side or 0 for side in x.shape[1:-1])
        x = _layer_class("Conv", x)(filters, 3, strides=2 if longest > 64 else 1, padding="same", activation="relu")(x)
        if longest <= 7 and anywhere:
            return _layer_class("GlobalMaxPooling", x)()(x)
        if longest <= 7:
            return (keras.layers.Flatten() if longest else _layer_class("GlobalAveragePooling", x)())(x)
        x = _layer_class("MaxPooling", x)(2, padding="same")(x)
        filters = min(2 * filters, 64)
    return x
