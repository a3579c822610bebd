use super::*;

fn order(text: &str) -> Vec<String> {
    let mark = |need| match need {
        Need::Required => "",
        Need::Optional => "?",
        Need::IfAFile => "~",
        Need::Mentioned => " mentioned",
        Need::Address => " on the web",
        Need::Elsewhere => " elsewhere",
    };
    read_order(text)
        .iter()
        .map(|reading| format!("{}{}", reading.name, mark(reading.need)))
        .collect()
}

#[test]
fn documents_are_named_by_link_code_span_or_bare_path() {
    let text = "1. [The rules.md](docs/Our%20Rules.md#top), then `agents/{agent}.md`.\n\
                2. Think about Node.js and <https://example.com/a.md>, and run `cat x.md`.\n\
                3. **state/PLAN.md**: and state/**/*.md\n\
                4. Optional:\n   - notes.txt\n   - `Makefile`\n\
                5. docs/optional.md is not optional\n\
                6. `@a.md`, b.md#top—and README\n";
    let expected = [
        "docs/Our Rules.md",
        "agents/{agent}.md",
        "Node.js~",
        "https://example.com/a.md on the web",
        "cat x.md~",
        "state/PLAN.md",
        "state/**/*.md",
        "notes.txt?",
        "Makefile~",
        "docs/optional.md",
        "a.md",
        "b.md",
        "README~",
    ];
    assert_eq!(order(text), expected);
    assert_eq!(read_order(text)[7].line, 5);
}

#[test]
fn every_list_and_table_under_the_read_order_counts() {
    for text in [
        "# Read order\n\n## Rules\n1. a.md\n\n## Production\n1. b.md\n",
        "# Required reading\n\n- a.md\n\nAnd then:\n\n- [ ] b.md\n",
        "Read order\n---\n\n1. a.md\n\n---\n\n> 1. b.md\n",
        "## Read order\n\n- a.md\n\n## Style\n\nBe brief.\n\n## More required reading\n\n- b.md\n",
        "## Reading order\n\n| # | File |\n|---|---|\n| 1 | a.md |\n| 2 |[B](b.md)|\n",
        "**Read order:**\n\n- a.md\n\n<details>\n\n- b.md\n\n</details>\n",
        "1. a.md\n\n## Next\n\n2. b.md\n",
    ] {
        assert_eq!(order(text), ["a.md", "b.md"], "{text}");
    }
}

#[test]
fn what_is_not_in_a_list_is_mentioned_and_a_label_makes_its_list_optional() {
    let text = "# Read order\n\nFirst a.md.\n\n### b.md\n\n```\n1. c.md # why\ncat x.md\n```\n\n\
                <ul><li><a href=\"d.md\">D</a></li></ul>\n\n<!-- y.md -->\n\n\
                Optionally:\n\n- e.md\n\nAlways:\n\n- f.md\n";
    let expected = [
        "a.md mentioned",
        "b.md mentioned",
        "c.md mentioned",
        "d.md mentioned",
        "e.md?",
        "f.md",
    ];
    assert_eq!(order(text), expected);
}

#[test]
fn a_sentence_is_no_title_and_a_label_never_displaces_a_numbered_list() {
    for sentence in [
        "Do not skip the required reading.",
        "**Do not skip the required reading**",
    ] {
        assert_eq!(
            order(&format!("1. a.md\n\n{sentence}\n\n- b.md\n")),
            ["a.md", "b.md elsewhere"]
        );
    }
    for label in [
        "More required reading:",
        "**Required reading**",
        "Read order",
        "__Read order:__",
    ] {
        assert_eq!(
            order(&format!("1. a.md\n\n{label}\n\n- b.md\n")),
            ["a.md", "b.md"],
            "{label}"
        );
    }
    assert_eq!(
        order("1. a.md\n\nNever open `b.yaml`.\n"),
        ["a.md", "b.yaml mentioned"]
    );
}

#[test]
fn a_label_reaches_to_the_next_label_or_heading() {
    for next in [
        "**Rules:**",
        "**House rules**",
        "Keep to these rules:",
        "###### Rules",
    ] {
        let text = format!(
            "**Read order:**\n\n- a.md\n\nA note.\n\n- b.md\n\n{next}\n\n1. Do not edit `tasks/`\n"
        );
        assert_eq!(order(&text), ["a.md", "b.md", "tasks/ elsewhere"], "{next}");
    }
}

#[test]
fn with_no_title_the_order_is_the_first_numbered_list() {
    let text = "1. Be careful\n\ntext\n\n- z.md\n\ntext\n\n1. a.md\n\nNote.\n\n2. b.md\n\ntext\n\n\
                1. c.md\n\n\
                # Other\n\n- y.md\n";
    assert_eq!(
        order(text),
        [
            "z.md elsewhere",
            "a.md",
            "b.md",
            "c.md elsewhere",
            "y.md elsewhere"
        ]
    );
    assert_eq!(
        order("1. a.md\n\n## Required Reading\n\n- d.md\n"),
        ["a.md elsewhere", "d.md"]
    );
    assert_eq!(order("# Hello\n\nRead a.md\n"), [""; 0]);
}
