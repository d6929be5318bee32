"""
Transfer colours between photographs
====================================

A photograph's pixels are a cloud of points in the cube of colours. Transporting that cloud onto another
photograph's repaints the first with the second's palette. The map is fitted on a sample of pixels, and
then applied to all of them, or backward to the other photograph. Both pictures come with scikit-learn,
under CC BY 2.0; ``sklearn.datasets.load_sample_images().DESCR`` has their credits.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from skmanifoldot import WassersteinTransport

china, flower = (load_sample_image(name)[::2, ::2] / 255 for name in ("china.jpg", "flower.jpg"))
source, target = china.reshape(-1, 3), flower.reshape(-1, 3)

rng = np.random.default_rng(0)
transport = WassersteinTransport(target=rng.choice(target, 5000)).fit(rng.choice(source, 5000))
repainted = transport.transform(source)
backward = transport.inverse_transform(target)

for name, pixels in [("china", source), ("china, repainted", repainted), ("flower", target)]:
    print(f"Mean colour of {name + ':':18} {pixels.mean(axis=0).round(2)}")

figure, axes = plt.subplots(2, 2, figsize=(9, 6.4), layout="constrained")
pictures = {
    "China": china,
    "China in the flower's colours": repainted.reshape(china.shape),
    "Flower": flower,
    "Flower in China's colours": backward.reshape(flower.shape),
}
for ax, (title, picture) in zip(axes.flat, pictures.items(), strict=True):
    ax.imshow(picture.clip(0, 1))
    ax.set_title(title)
    ax.set_axis_off()
plt.show()
