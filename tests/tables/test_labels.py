"""No label is merged with another, or taken for a gap, on a guess."""

import numpy as np
import pytest

from jaxreg import InputError


def table(g="a b", y="1 2 3 4 5 6"):
    g, y = g.split(), y.split()
    return "x,g,y\n" + "".join(f"{i}.5,{g[i % len(g)]},{y[i % len(y)]}\n" for i in range(12))


@pytest.mark.parametrize("word", ["NA", "Na", "null", "n/a"])
def test_a_class_that_could_be_a_gap_is_asked_about(word, loaded):
    content = table(y=f"EU {word} APAC")
    with pytest.raises(InputError, match=f"line 3: column 'y' holds '{word}'.*--gaps"):
        loaded(content)
    assert loaded(content, reading={"gaps": ()}).y.tolist() == ["EU", word, "APAC"] * 4
    assert loaded(content, reading={"gaps": (word,)}).y.tolist() == ["EU", "APAC"] * 4


@pytest.mark.parametrize("options", [{"groups": "g"}, {"folds": "g"}, {"missing": "drop"}])
def test_such_a_label_is_asked_about_wherever_it_decides_on_rows(options, loaded):
    with pytest.raises(InputError, match="--gaps"):
        loaded(table("EU NA APAC"), **options)
    assert len(loaded(table("EU NA APAC"), reading={"gaps": ()}, **options).y) == 12


def test_in_a_feature_it_is_a_level_though_numbers_beside_it_have_gaps(loaded):
    data = loaded(table("EU NA APAC").replace("\n3.5", "\nNA"))
    assert data.preparation.feature_names == ("x", "x is missing", "g=APAC", "g=EU", "g=NA")


def test_among_numbers_it_is_a_gap(loaded):
    data = loaded(table("1 2 NA", y="0 1 1 NA"), categorical=("g",))
    assert data.preparation.feature_names == ("x", "g=2", "g is missing")
    assert data.y.tolist() == [0, 1, 1] * 3


def test_names_with_many_such_gaps_are_still_no_feature(loaded):
    content = "x,cabin,y\n" + "".join(f"{i},{'NA' if i % 4 else f'C{i}'},{i % 7}\n" for i in range(120))
    assert loaded(content).preparation.feature_names == ("x",)


def test_a_code_or_a_word_can_be_named_as_a_gap(loaded):
    data = loaded("x;z;y\n1;1,5;1\n-999;-999,0;2\n3;n.d.;4\n", reading={"gaps": ("-999,n.d.",)})
    assert data.X.tolist() == [[1, 0, 1.5, 0], [2, 1, 1.5, 1], [3, 0, 1.5, 1]]


@pytest.mark.parametrize("labels", ["1.1 1.10 1.2", "007 07 7", "1000 1e3 1e4", f"{2**60} {2**60 + 1} 5"])
def test_labels_that_are_equal_as_numbers_stay_apart(labels, loaded):
    levels = sorted(labels.split())
    assert list(loaded(table(labels), categorical=("G",)).preparation.columns[1].levels) == levels
    assert len(set(loaded(table(labels), groups="g").groups)) == 3
    assert np.unique(loaded(table(y=labels), model="softmax").y).tolist() == levels


def test_numbered_folds_keep_their_order(loaded):
    assert loaded(table("10 9 2"), folds="g").folds[:3].tolist() == [2, 1, 0]


@pytest.mark.parametrize("labels", ["AaBb aabb AABB", "2 2.0 2.00"])
def test_groups_that_are_spelled_alike_are_asked_about(labels, loaded):
    with pytest.raises(InputError, match="--spellings"):
        loaded(table(labels), groups="g")
    for spellings, count in [("keep", 3), ("merge", 1)]:
        assert len(set(loaded(table(labels), groups="g", spellings=spellings).groups)) == count


@pytest.mark.parametrize("word", ["NA", "None"])
def test_a_word_among_numbered_classes_is_one_if_it_is_no_gap(word, loaded):
    content = table(y=f"{word} 1 2")
    assert loaded(content, model="softmax", reading={"gaps": ()}).y.tolist() == [word, "1", "2"] * 4
    assert loaded(content, model="softmax", reading={"gaps": (word,)}).y.tolist() == [1, 2] * 4
    assert loaded(content, model="softmax").y.tolist() == [1, 2] * 4


def test_such_a_word_in_a_categorical_target_is_asked_about(loaded):
    with pytest.raises(InputError, match="--gaps"):
        loaded(table(y="NA 1 2"), categorical=("y",))


@pytest.mark.parametrize(("gaps", "categorical"), [((), ("g",)), ((), ()), (None, ("g",))])
def test_every_level_may_look_like_a_gap(gaps, categorical, loaded):
    data = loaded(table("NA None"), reading={"gaps": gaps}, categorical=categorical)
    assert data.preparation.columns[1].levels == ("NA", "None")


def test_an_empty_column_is_left_out_even_as_a_category(loaded):
    assert "'g' is left out: it is empty." in loaded("x,g,y\n1,,2\n2,,4\n3,,5\n", categorical=("g",)).notes
