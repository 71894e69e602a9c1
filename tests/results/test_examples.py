from pathlib import Path


def test_the_examples_are_written_and_no_file_is_overwritten(cli):
    for name in ("examples/ttest.py", "data/survey.csv"):
        Path(name).parent.mkdir()
        Path(name).write_text("mine")
    assert cli("examples").status == 0
    assert Path("examples/ttest.py").read_text() == Path("data/survey.csv").read_text() == "mine"
    assert Path("examples/sample_sizes.yaml").is_file()
    assert Path("data/survey_edges.csv").read_text().split() == ["from,to", "x1,x2", "x4,x5"]
