"""The real backbone of the tests, and tiny randomly initialized ones in local directories."""

BACKBONE = "timm/resnet18.a1_in1k"
SMALL_BACKBONE = {"backbone": BACKBONE, "size": 96}
SMALL_BACKBONE_FLAGS = ["--backbone", BACKBONE, "--size", "96"]
TINY_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
TINY_VOCABULARY = ["<pad>", "<eos>", "<unk>", "this", "is", "a", "photo", "of", "cat", "coffee", "rocket", "coins"]


def save_timm_model(directory, architecture, **arguments):
    import timm
    import torch
    from timm.models import save_for_hf

    torch.manual_seed(0)
    save_for_hf(timm.create_model(architecture, **arguments), directory, model_args=arguments, safe_serialization=True)
    return directory


def save_transformers_model(directory, model, size):
    import transformers

    model.save_pretrained(directory)
    transformers.ViTImageProcessor(size={"height": size, "width": size}).save_pretrained(directory)
    return directory


def save_tiny_siglip(directory):
    """SigLIP's architecture and input size, with both towers and a word-level tokenizer."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    text_config = TINY_TRANSFORMER | {"vocab_size": len(TINY_VOCABULARY)}
    config = transformers.SiglipConfig(text_config=text_config, vision_config=TINY_TRANSFORMER)
    save_transformers_model(directory, transformers.SiglipModel(config), 224)
    vocabulary = {word: index for index, word in enumerate(TINY_VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory
