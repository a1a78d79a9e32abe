"""Many families of published model, with random weights, each beside its own library.

    python benchmarks/families.py PHOTOS [--only NAME ...] [--quick]

PHOTOS is a folder of JPEG files. Each model is saved as its makers would publish it. The library's
own loader, preprocessing and pooled output are then compared with `embed`, in float32. The cosine
is taken after the library's mean feature is subtracted from both, since random weights give all
images nearly the same features. Unless the run is --quick, each model is also adapted, fitted,
trained for a step, and opened at another size and for five bands.
"""

import argparse
import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf
from torch import Tensor, nn

import neural_harmonics as nh
from neural_harmonics.logs import logger

Reference = Callable[[list[Image.Image]], Tensor]

IMAGES = 12
SHALLOW = {"depth": 2}
FOUR_STAGES = {"depths": (1, 1, 1, 1)}
AS_PUBLISHED = """
    gmlp_ti16_224 focalnet_tiny_srf poolformer_s12 pit_ti_distilled_224 levit_128s
    maxvit_rmlp_pico_rw_256 coatnet_nano_rw_224 crossvit_tiny_240 coat_lite_tiny tiny_vit_5m_224
    pvt_v2_b0 efficientformerv2_s0 efficientvit_b0 efficientvit_m0 fastvit_t8 mobilevit_xxs
    edgenext_xx_small repvit_m0_9 swiftformer_xs mobilenetv3_small_050 mobilenetv4_conv_small
    mobileone_s0 ghostnet_100 tf_efficientnet_b0 resnet10t resnet50_clip regnety_002 densenet121
    dla34 hgnetv2_b0 nf_regnet_b1 inception_v3
"""
TIMM: dict[str, dict[str, Any]] = {
    "vit_tiny_patch16_224": SHALLOW,
    "vit_base_patch32_clip_quickgelu_224": {**SHALLOW, "embed_dim": 96},
    "vit_base_patch16_siglip_256": {**SHALLOW, "embed_dim": 96},
    "vit_pe_core_tiny_patch16_384": SHALLOW,
    "vit_small_patch14_reg4_dinov2": {**SHALLOW, "embed_dim": 48},
    "vit_small_patch16_dinov3": SHALLOW,
    "vit_relpos_small_patch16_224": SHALLOW,
    "vit_tiny_r_s16_p8_224": SHALLOW,
    "naflexvit_base_patch16_siglip": {**SHALLOW, "embed_dim": 96},
    "aimv2_large_patch14_224": {**SHALLOW, "embed_dim": 64},
    "eva02_tiny_patch14_224": SHALLOW,
    "beit_base_patch16_224": {**SHALLOW, "embed_dim": 96},
    "deit_tiny_distilled_patch16_224": SHALLOW,
    "cait_xxs24_224": SHALLOW,
    "xcit_nano_12_p16_224": SHALLOW,
    "convit_tiny": SHALLOW,
    "hiera_tiny_224": {"embed_dim": 16},
    "sam2_hiera_tiny": {"embed_dim": 8},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2, 2, 2), "embed_dim": 24},
    "swinv2_tiny_window8_256": {"depths": (2, 2, 2, 2), "embed_dim": 24},
    "convnext_atto": FOUR_STAGES,
    "convnextv2_atto": FOUR_STAGES,
    "davit_tiny": FOUR_STAGES,
    "mambaout_femto": FOUR_STAGES,
    "inception_next_atto": FOUR_STAGES,
    "twins_svt_small": FOUR_STAGES,
    **{name: {} for name in AS_PUBLISHED.split()},
}

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = {**LAYERS, "intermediate_size": 64, "image_size": 224, "patch_size": 16}
TEXT = {**LAYERS, "intermediate_size": 64, "vocab_size": 99}
TOWERS = {"vision_config": VIT, "text_config": TEXT}
STAGES = {"hidden_sizes": [16, 16, 32, 32], "depths": [1] * 4}
SWIN = {"embed_dim": 8, "depths": [2] * 4, "num_heads": [1, 1, 2, 2]}
# For each class: its config's arguments, and its image processor.
TRANSFORMERS: dict[str, tuple[dict[str, Any], str]] = {
    "CLIPModel": (TOWERS, "CLIP"),
    "CLIPVisionModel": (VIT, "CLIP"),
    "CLIPVisionModelWithProjection": (VIT, "CLIP"),
    "CLIPForImageClassification": (TOWERS, "CLIP"),
    "SiglipModel": (TOWERS, "Siglip"),
    "SiglipVisionModel": (VIT, "Siglip"),
    "SiglipForImageClassification": (TOWERS, "Siglip"),
    "Siglip2Model": (TOWERS, "Siglip2"),
    "Siglip2VisionModel": (VIT, "Siglip2"),
    "ChineseCLIPModel": (TOWERS, "ChineseCLIP"),
    "AltCLIPModel": (TOWERS, "CLIP"),
    "MetaClip2Model": (TOWERS, "CLIP"),
    "Aimv2Model": (TOWERS, "CLIP"),
    "BlipModel": (TOWERS, "Siglip"),
    "OwlViTModel": (TOWERS, "CLIP"),
    "FlavaModel": ({"image_config": VIT, "text_config": TEXT, "multimodal_config": TEXT}, "Flava"),
    "Dinov2Model": (VIT, "Bit"),
    "Dinov2WithRegistersModel": (VIT, "Bit"),
    "DINOv3ViTModel": (VIT, "DINOv3ViT"),
    "ViTModel": (VIT, "ViT"),
    "ViTForImageClassification": (VIT, "ViT"),
    "ViTMAEForPreTraining": ({**VIT, "decoder_num_hidden_layers": 1}, "ViT"),
    "ViTMSNModel": (VIT, "ViT"),
    "DeiTForImageClassificationWithTeacher": (VIT, "DeiT"),
    "BeitForImageClassification": ({**VIT, "use_relative_position_bias": True}, "Beit"),
    "Data2VecVisionModel": (VIT, "Beit"),
    "IJepaModel": (VIT, "ViT"),
    "SwinForImageClassification": (SWIN, "ViT"),
    "Swinv2Model": (SWIN, "ViT"),
    "HieraModel": (SWIN, "Bit"),
    "FocalNetModel": ({"embed_dim": 8, "depths": [1] * 4}, "Bit"),
    "ConvNextForImageClassification": (STAGES, "ConvNext"),
    "ConvNextV2Model": (STAGES, "ConvNext"),
    "ResNetForImageClassification": (STAGES, "ConvNext"),
    "RegNetModel": ({**STAGES, "groups_width": 8}, "ConvNext"),
    "BitModel": ({**STAGES, "num_groups": 2}, "Bit"),
    "PoolFormerModel": (STAGES, "PoolFormer"),
    "SegformerForImageClassification": ({"depths": [1] * 4}, "Segformer"),
    "PvtModel": ({"depths": [1] * 4}, "Pvt"),
    "CvtModel": ({"depth": [1, 2, 3]}, "ConvNext"),
    "LevitModel": ({"depths": [1] * 3}, "Levit"),
    "MobileNetV2Model": ({"depth_multiplier": 0.35}, "MobileNetV2"),
    "MobileViTModel": ({}, "MobileViT"),
    "EfficientNetModel": (
        {"width_coefficient": 1.0, "depth_coefficient": 0.5, "hidden_dim": 1280},
        "EfficientNet",
    ),
    "TimmWrapperForImageClassification": (
        {
            "architecture": "test_vit",
            "pretrained_cfg": timm.get_pretrained_cfg("test_vit").to_dict(),
        },
        "",
    ),
}
PROCESSING = {"MobileViT": {"size": {"shortest_edge": 288}}}
# Where the library has no pooled output, these average their tokens, and the rest take the first.
AVERAGED = ("IJepaModel",)


@torch.no_grad()
def unsettle(model: nn.Module, run: Callable[[], object]) -> None:
    """Give every tensor a value that no new model has, and that lets the image through."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
        elif parameter.ndim and parameter.numel():
            parameter.normal_(0, parameter[0].numel() ** -0.5)
    norms = [each for each in model.eval().modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
        if norm.affine:  # A deep random network with no bias is chaotic, and magnifies rounding.
            norm.bias.add_(1)
    if norms:
        run()


def publish_timm(name: str, folder: Path, pictures: list[Image.Image]) -> Reference:
    def pixels(model: nn.Module, images: list[Image.Image]) -> Tensor:
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return torch.stack([*map(transform, images)])

    model = timm.create_model(name, **TIMM[name])
    unsettle(model, lambda: model(pixels(model, pictures)))
    # CoaT's layers share tensors, which safetensors refuses.
    save_for_hf(model, folder, model_args=TIMM[name], safe_serialization="coat_" not in name)
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    return lambda images: theirs(pixels(theirs, images))


def publish_transformers(name: str, folder: Path, pictures: list[Image.Image]) -> Reference:
    settings, family = TRANSFORMERS[name]
    model = getattr(hf, name)(getattr(hf, name).config_class(**settings))
    model.config.save_pretrained(folder)
    if family:
        getattr(hf, f"{family}ImageProcessor")(**PROCESSING.get(family, {})).save_pretrained(folder)
    prepare = partial(hf.AutoImageProcessor.from_pretrained(folder), return_tensors="pt")
    unsettle(model, lambda: model(**prepare(pictures)))
    model.save_pretrained(folder)
    theirs = type(model).from_pretrained(folder, **{"mask_ratio": 0.0} if "MAE" in name else {})
    if "For" in name:
        theirs = getattr(theirs, "vision_model", theirs.base_model)
    if "Timm" in name:
        theirs = hf.AutoModel.from_pretrained(folder)

    def embed(images: list[Image.Image]) -> Tensor:
        output = getattr(theirs, "get_image_features", theirs)(**prepare(images))
        kinds = ("image_embeds", "pooler_output", "last_hidden_state")
        found = next(output[kind] for kind in kinds if kind in output)
        if found.ndim == 3:
            return found.mean(1) if name in AVERAGED else found[:, 0]
        return found.mean((2, 3)) if found.ndim == 4 else found

    return embed


def least_cosines(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """Return the least over the images, as they are and about the library's mean."""
    pairs = ((ours - centre, theirs - centre) for centre in (0, theirs.mean(0)))
    return [torch.cosine_similarity(*map(torch.tensor, pair), eps=0).min().item() for pair in pairs]


def survives(folder: Path, paths: list[Path], options: dict[str, Any]) -> str:
    """Adapt, fit and train, and compare each result with what its run then gives."""
    labels, quick = np.arange(len(paths)) % 2, {"steps": 1, "batch_size": 4, "projector": [8]}
    adapted = nh.adapt(folder, paths, folder / "adapted", **options)
    fitted = nh.Classifier(nh.load(folder, **options)).fit(paths, labels)
    again = nh.Classifier.load(fitted.save(folder / "fitted"))
    np.testing.assert_allclose(again.predict_proba(paths), fitted.predict_proba(paths), atol=1e-4)
    trained = nh.train(paths, folder / "trained", init=folder, device="cpu", views=2, **quick)
    for encoder in (adapted, fitted.encoder_, trained):
        stored = nh.load(encoder.run or folder / "fitted", device="cpu")
        np.testing.assert_allclose(stored.embed(paths[:2]), encoder.embed(paths[:2]), 1e-4, 1e-4)
    return "yes"


def attempt(work: Callable[[], object]) -> str:
    try:
        work()
    except nh.HarmonicsError as error:
        return f"refused: {str(error).partition('. ')[0]}"
    except Exception as error:  # The table is to show every fault, and not only the first.
        return f"FAILS: {' '.join(repr(error).split())[:160]}"
    return "yes"


def compare(name: str, folder: Path, paths: list[Path], is_quick: bool) -> list[str]:
    torch.manual_seed(0)
    options: dict[str, Any] = {"device": "cpu", "precision": "float32"}
    pictures = [Image.open(path).convert("RGB") for path in paths]
    reference = (publish_timm if name in TIMM else publish_transformers)(name, folder, pictures)
    if name.startswith("Siglip2"):  # Its makers keep an image's shape, so only squares can agree.
        options["fit"], pictures = "stretch", [each.resize((300, 300)) for each in pictures]
        paths = [folder / f"{number}.png" for number in range(len(paths))]
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path)
    with torch.no_grad():
        theirs = reference(pictures).numpy()
    encoder = nh.load(folder, **options)
    cells = [f"{cosine:.5f}" for cosine in least_cosines(encoder.embed(paths), theirs)]
    if is_quick:
        return cells
    bands = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 5), dtype=np.uint8)
    trials = (
        lambda: survives(folder, paths, options),
        lambda: nh.load(folder, image_size=128, **options).embed(paths[:2]),
        lambda: encoder.embed(bands),
    )
    return cells + [attempt(trial).replace(str(folder), "it") for trial in trials]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*TIMM, *TRANSFORMERS], metavar="NAME")
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    logger.setLevel(logging.ERROR)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    os.environ["HARMONICS_FEATURES_GB"] = "0"
    photos = sorted(given.photos.rglob("*.jpg"))
    paths = photos[:: len(photos) // IMAGES][:IMAGES]
    columns = ["Least cosine", "About the mean", "Stored and opened", "128 px", "Five bands"]
    columns = ["Model", *columns[: 2 if given.quick else None]]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in given.only or [*TIMM, *TRANSFORMERS]:
        with tempfile.TemporaryDirectory() as folder:
            cells: list[str] = []
            work = partial(compare, name, Path(folder), paths, given.quick)
            outcome = attempt(lambda: cells.extend(work()))  # noqa: B023
            print(f"| {name} | {' | '.join(cells or [outcome])} |", flush=True)


if __name__ == "__main__":
    main()
