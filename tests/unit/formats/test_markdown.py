import re

import pytest

from tests.support.formats import lines_in, translated


@pytest.mark.parametrize(
    "template",
    [
        "## «é title» {#anchor}\n\n«other»\n=====\n",
        "- «click» **«save»** «now»\r\n  1. [x] _«done»_ ~~«not»~~\r\n",
        '«open the» [«list»](a/list.md "title") «or» <https://a.org> «with» `code` ![alt](a.png)',
        "---\ra: b\r---\r# «a»\r\r- «b»\r\r```\rcode\r```\r",
        "«a»\n\n```py\nprint('text')\n```\n\n    indented\n\n***\n\n$$x + y$$\n",
        "\ufeff---\ntitle: a page\n---\n«text»\n",
        "> [!NOTE]\n> «one»  \n> «two»\\\n> «three»\n",
        "| «a» | «b \\| c» |\n|---|:-:|\n| `d` | «e» |\n",
        "«see» [«this»][label][^note]\n\n[label]: https://a.org 'title'\n\n[^note]: «a note»\n",
        "«press» <kbd>ctrl</kbd> «and» <b>«go»</b> <!-- comment --> «on»",
        "<details>\n<summary>«more»</summary>\n\n«text»\n\n</details>\n",
        '<div translate="no">\n\nkept\n\n</div>\n\n«text»',
        ':::tip\n«text»\n:::\n\n!!! note "title"\n    «text»\n\n{{< figure src="a" >}}\n\n«term»\n: «meaning»\n',
        "\\# «not a heading, \\*nor emphasis\\*, \\[nor a link\\]»",
        "«snake_case, 2 * 3 and a [bracket]» [[wiki page]]",
    ],
)
def test_only_the_prose_changes(template):
    """The prose is what stands in guillemets."""
    given, expected = re.sub("[«»]", "", template), re.sub("«(.*?)»", lambda prose: prose[1].upper(), template)
    assert translated(given, "md") == expected


def test_a_wrapped_paragraph_is_one_line():
    given = "> - a *sentence\n>   that* goes\n>   on\n> - next\n"
    assert lines_in(given, "md") == ["a <1>sentence that</1> goes on", "next"]
    assert translated(given, "md") == "> - A *SENTENCE THAT* GOES ON\n> - NEXT\n"


@pytest.mark.parametrize("link", ["[guide]", "[guide][]"])
def test_a_link_that_is_its_own_label_keeps_its_target(link):
    assert translated(f"a {link}\n\n[guide]: a.md", "md", ["x <1>y</1>"]) == "x [y][guide]\n\n[guide]: a.md"


@pytest.mark.parametrize(
    ("given", "translation", "expected"),
    [
        ("first place", "1. Platz", "1\\. Platz"),
        ("a", "- *b* <i>", "\\- \\*b\\* \\<i>"),
        ("a [b](c)", "x!<1>y</1>", "x\\![y](c)"),
        ("|a|\n|-|", "b|c", "|b\\|c|\n|-|"),
        ("a &lt;b&gt; \\[c\\]", "x <y> [z]", "x &lt;y&gt; \\[z\\]"),
        ("a _b_ c", "点击<1>保存</1>按钮", "点击*保存*按钮"),
        ("a **b** c", "点击<1>「保存」</1>按钮", "点击<strong>「保存」</strong>按钮"),
    ],
)
def test_a_translation_neither_adds_markup_nor_loses_any(given, translation, expected):
    assert translated(given, "md", [translation]) == expected
