import pytest

from cier.backbone import prompt as prompt_module
from cier.backbone.prompt import NO_TOKEN, build_prompt, encode_targets
from cier.pretrained import cut_texts, first_tokens, load_tokenizer, loaded_revision
from tests.support import SMOLLM2


def test_the_prompt_is_within_two_positions_of_the_authors():
    prompt = build_prompt(load_tokenizer(SMOLLM2))
    words = prompt.instruction + prompt.before_item + prompt.before_rating + prompt.explanation_task
    assert abs(len(prompt.instruction) - 24) <= 2
    assert abs(len(words) + 3 - 37) <= 2


def assert_spelt_as_in_running_text(tokenizer):
    prompt = build_prompt(tokenizer)
    for rating, digit in enumerate(prompt.verbalizer, start=1):
        pieces = [*prompt.before_item, *prompt.before_rating, digit, *prompt.explanation_task]
        whole = tokenizer.encode(f'the for the is {rating} explanation "', add_special_tokens=False)
        assert whole[-len(pieces) :] == pieces
        assert tokenizer.decode(digit).strip() == str(rating)


def test_each_rating_is_spelt_as_in_running_text(backbone):
    assert_spelt_as_in_running_text(load_tokenizer(backbone))


def test_a_published_sentencepiece_vocabulary():
    assert_spelt_as_in_running_text(load_tokenizer("google-t5/t5-small"))


def test_bos_is_used_only_where_the_tokenizer_adds_it(backbones):
    tokenizers = {kind: load_tokenizer(folder) for kind, folder in backbones.items()}
    starts = {
        kind: build_prompt(t).instruction[0] == t.bos_token_id for kind, t in tokenizers.items()
    }
    assert starts == {"smollm2": False, "gpt2": False, "sentencepiece": True, "tied": True}


@pytest.mark.parametrize(("words", "ends_in_eos"), [(1, True), (4, True), (5, False), (9, False)])
def test_a_cut_sentence_gets_no_eos(backbone, words, ends_in_eos):
    tokenizer = load_tokenizer(backbone)
    row = encode_targets(tokenizer, [" ".join(["the"] * words)], 5)[0].tolist()
    tokens = [token for token in row if token != NO_TOKEN]
    assert len(tokens) == min(words + 1, 5)
    assert (tokens[-1] == tokenizer.eos_token_id) == ends_in_eos


def test_a_word_has_the_same_tokens_as_a_keyword_and_in_a_sentence(backbone):
    targets = encode_targets(load_tokenizer(backbone), ["breakfast", "the breakfast"], 8)
    assert targets[0, :-1].tolist() == targets[1, 1:].tolist()


def test_a_special_token_in_a_review_stays_text(backbone):
    tokenizer = load_tokenizer(backbone)
    row = encode_targets(tokenizer, [f"a {tokenizer.eos_token} b"], 30)[0].tolist()
    assert row.count(tokenizer.eos_token_id) == 1


def test_references_are_cut_by_tokens_and_otherwise_unchanged():
    texts = ["one two three four", "one two three", "Café  x", "one two 🙂 four"]
    assert cut_texts(load_tokenizer(SMOLLM2), texts, 3) == [
        "one two three",
        "one two three",
        "Café",
        "one two 🙂",
    ]


def test_a_text_is_tokenised_once_whoever_asks(monkeypatch):
    tokenizer, seen = load_tokenizer(SMOLLM2), []
    assert load_tokenizer(SMOLLM2, loaded_revision(SMOLLM2)) is tokenizer
    monkeypatch.setattr(
        prompt_module,
        "first_tokens",
        lambda own, texts, limit: seen.extend(texts) or first_tokens(own, texts, limit),
    )
    first = encode_targets(tokenizer, ["quokka", "two okapis", "quokka"], 7)
    second = encode_targets(tokenizer, ["an aardvark", "two okapis"], 7)
    assert seen == [" quokka", " two okapis", " an aardvark"]
    assert (first[0].tolist(), first[1].tolist()) == (first[2].tolist(), second[1].tolist())
