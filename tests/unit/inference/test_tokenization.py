import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from afield.inference.tokenization import BYTE_TOKENS, load_vocabulary

CORPUS = ["a banana in a cabana", "an abba band", "nab a bad canal ban", "aaaa bbbb  a  b"]


def test_ids_equal_those_of_the_whole_tokenizer(tmp_path, monkeypatch):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<unk>", "<eos>", *BYTE_TOKENS[:128]], show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path))
    vocabulary = load_vocabulary(tmp_path / "tokenizer.json")

    @settings(derandomize=True, deadline=None, max_examples=50)
    @given(st.lists(st.sampled_from([*"abn z雪", "<eos>", *CORPUS])).map("".join))
    def check_text(text):
        assert vocabulary.tokenize_texts([text]) == [tokenizer.encode(text).ids]

    check_text()
    assert len(vocabulary.tokenize_texts(CORPUS)[0]) == 2  # the merges were applied
