"""Correlation tables as journals and statistical packages print them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from simstudy.data import sample
from simstudy.errors import InputError
from simstudy.files import read_table

R = np.array([[1, 0.5, 0.25], [0.5, 1, -0.1], [0.25, -0.1, 1]])
SD = np.array([1.5, 2, 0.5])
WITH_SDS = [
    'Variable,M,SD,1,2\n1. a,3,1.5\n2. b,4,2,.50**\n,,,"[.3, .7]"\n3. c,2,.5,.25,-.10\n,,,"[0, .5]",(.4)\n',
    "Variable M SD 1 2 3\n1. a 3 1.5 —\n2. b 4 2 .50 —\n3. c 2 .5 .25 -.10 —\n",
    "Variable,1,2,3\n1. a,1\n2. b,.5,1\n3. c,.25,-.1,1\nM,3,4,2\nSD,1.5,2,.5\nN,50,50,50\n",
    "Variable,M,SD,1,2,3\n1. a,3,1.5,—\n2. b,4,2,.50**,—\n3. c,2,.5,.25*,–.10,—\nNote. *p < .05, **p < .01\n",
    "Table 1\nVariable,M,SD,α,1.,2.\n1. a,3,1.5,.8\n2. b,4,2,.7,.50**\n3. c,2,.5,.9,.25*,−.10\n",
    "Variable;M;SD;(1);(2);(3)\n(1) a;3,1;1,5;(,81)\n(2) b;4;2;,50**;(,77)\n(3) c;2;0,5;,25*;-,10;(,90)\n",
    ",Variable,Mean,s.d.,1,2,3\n1,a,3,1.5,1\n2,b,4,2,.5,1\n3,c,2,.5,.25,-.1,1\n",
    ",1,2,3\n1. a,-,.5,.25\n2. b,,-,-.1\n3. c,,,-\nM,3,4,2\nSD,1.5,2,.5\n",
    ",a,b,c\nMean,3,4,2\nSD,1.5,2,.5\nc,.25,-.1,1\na,1,.5,.25\nb,.5,1,-.1\n",
    "_TYPE_,_NAME_,a,b,c\nMEAN,,3,4,2\nSTD,,1.5,2,.5\nN,,9,9,9\nCORR,a,1\nCORR,b,.5,1\nCORR,c,.25,-.1,1\n",
]
WITH_SDS += [WITH_SDS[0].replace(",", "\t")]
WITHOUT_SDS = [
    ",a,b\nb,.5\nc,.25,-.1\n",
    "Variable,M (SD),1,2\n1. a,3 (1.5)\n2. b,4 (2),.50**\n3. c,2 (.5),.25*,-.10\n",
    ",,a,b,c\n"
    + "".join(
        f"{name},Pearson Correlation,{row}\n,Sig. (2-tailed),.01,.02,.03\n,N,50,50,50\n"
        for name, row in zip("abc", ["1,.5**,.25", ".5**,1,-.1", ".25,-.1,1"], strict=True)
    ),
    ",b,c\na,.5,.25\nb,,-.1\n",
    ",2,3\n1. a,.5,.25\n2. b,,-.1\n3. c,,\n",
    ",a,b,c\na,[.81]\nb,.5***,[.77]\nc,.25†,-.1,—\n",
]


@pytest.fixture
def read(tmp_path):
    def table(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.csv")

    return table


@pytest.mark.parametrize("text", WITH_SDS + WITHOUT_SDS)
def test_a_printed_table_gives_its_correlations_and_is_never_taken_for_observations(read, text):
    found = sample(read(text), n_obs=50)
    assert (found.names, found.notes) == (("a", "b", "c"), ("The matrix was read as correlations.",))
    assert_allclose(found.covariance, R)
    with pytest.raises(InputError, match="`n_obs`"):
        sample(read(text))


@pytest.mark.parametrize("text", WITH_SDS)
def test_the_sds_give_covariances_on_request(read, text):
    found = sample(read(text), n_obs=50, matrix="covariance", columns=["c", "a"])
    assert_allclose(found.covariance, (R * np.outer(SD, SD))[np.ix_([2, 0], [2, 0])])


def test_a_variable_may_be_called_n_or_m(read):
    found = sample(read(",N,M,E\nN,1\nM,.5,1\nE,.25,-.1,1\nSD,1,2,3\n"), n_obs=50)
    assert found.names == ("N", "M", "E")


def test_a_diagonal_that_is_not_one(read):
    plain = ",a,b,c\na,.8\nb,.5,.7\nc,.25,-.1,.9\n"
    assert sample(read(plain), n_obs=50).matrix == "covariance"
    assert_allclose(sample(read(plain), n_obs=50, matrix="correlation").covariance, R)
    with pytest.raises(InputError, match="reliabilities"):
        sample(read(plain.replace(".5", ".5**")), n_obs=50)
    with pytest.raises(InputError, match="beyond ±1"):
        sample(4 * R, n_obs=50, matrix="correlation")
    with pytest.raises(InputError, match="`n_obs`"):
        sample(R, matrix="correlation")


def test_unlabelled_means_and_sds_above_a_matrix_are_not_observations():
    with pytest.raises(InputError, match="look like a covariance"):
        sample(np.vstack([[3, 4, 2], SD, R]))


@pytest.mark.parametrize("top", ["", ",1,2,3\n"])
def test_row_labels_alone_do_not_prove_that_a_triangle_has_its_diagonal(read, top):
    with pytest.raises(InputError, match="without their diagonal"):
        sample(read(top + "b,.6\nc,.2,.5\nd,.1,.2,.4\n"), n_obs=50)
