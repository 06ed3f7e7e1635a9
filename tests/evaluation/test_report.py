import shutil
from html.parser import HTMLParser

import pytest


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_policy_name(cli, checkpoint_file, tmp_path):
    policy_name = "<b>[red]é&"
    shutil.copy(checkpoint_file, tmp_path / policy_name)
    options = ["--level", "hard", "--episodes", 2, "--scenes", "--stairs", "17x28", "--report", "out/report.html"]
    result = cli("eval", checkpoint_file, policy_name, *options)
    assert result.code == 0
    for expected_text in (policy_name, "17x28 cm", "open risers", "side by side", "Highway gate"):
        assert expected_text in result.out
    tags, text_nodes, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text_nodes.append
    parser.feed((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert policy_name in text_nodes and not {"b", "script", "link"} & {tag for tag, _ in tags}
    image_sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(image_sources) >= 8 and all(source.startswith("data:image/png") for source in image_sources)
