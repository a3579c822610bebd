use super::*;

fn parse(text: &str) -> Result<Task, Fault> {
    Task::parse(&"tasks/Disk Alert.md".parse().unwrap(), text.as_bytes())
}

#[test]
fn front_matter_is_optional() {
    let task = parse("Intro\n\n# Add a `df` alert\n").unwrap();
    assert_eq!(&*task.id, "disk-alert");
    assert_eq!(task.title, "Add a df alert");
    assert_eq!(task.status, Status::Open);
}

#[test]
fn a_draft_is_a_draft_however_it_is_saved() {
    for text in [
        "---\nstatus: draft\n---\nx",
        "\u{feff}\r\n\r\n--- \r\nStatus: draft\r\n---\r\nx",
        "---\n  STATUS : 'draft' # not yet\n...\nx",
        "---\nstatus:draft\n---\nx",
    ] {
        assert_eq!(
            parse(text).unwrap().status,
            Status::Other("draft".into()),
            "{text:?}"
        );
    }
    for text in [
        "status: draft\n---\nx",
        "+++\nstatus = 'draft'\n+++\nx",
        "---\nstatus: draft\nx",
    ] {
        assert_eq!(parse(text).unwrap_err().line, 1, "{text:?}");
    }
}

#[test]
fn a_backlog_md_task_reads_although_it_is_not_valid_yaml() {
    let task = parse(
        "---\nid: BACK-4.10\ntitle: CLI: fix #12, @sam's bug\nstatus: To Do\n\
         assignee:\n  - @Claude\nreporter: @sam\ndependencies: [task-3, 007]\n\
         onStatusChange: 'rm -rf /'\n---\n## Description\n",
    )
    .unwrap();
    assert_eq!(&*task.id, "back-4.10");
    assert_eq!(task.title, "CLI: fix #12, @sam's bug");
    assert_eq!(task.assignees, ["claude"]);
    assert_eq!(task.status, Status::Open);
    assert_eq!(
        task.after,
        ["task-3".parse().unwrap(), "007".parse().unwrap()]
    );
    assert_eq!(task.warnings, []);
}

#[test]
fn only_the_id_the_body_and_the_attempt_start_a_new_run() {
    let key = |text| parse(text).unwrap().key;
    let first = key("# T\n\nbody\n");
    assert_eq!(
        first,
        key("---\r\nlabels: [a]\r\nupdated_date: 2027-01-01\r\n---\r\n\r\n# T\r\n\r\nbody")
    );
    for changed in [
        "# T\n\nother\n",
        "---\nattempt: 2\n---\n# T\n\nbody\n",
        "---\nid: b\n---\n# T\n\nbody\n",
    ] {
        assert_ne!(first, key(changed));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let faults = [
        "timeout: soon",
        "mode: chat",
        "after: [a",
        "agent: a\nagent: b",
        "attempt: many",
        "after: 4.10",
        "schedule: 0 25 * * *",
        "schedule: daily\ntimezone: Paris",
        "budget: 2,50",
    ]
    .map(|line| {
        parse(&format!("\n---\ntitle: T\n{line}\n---\nx"))
            .unwrap_err()
            .at("t.md")
    });
    insta::assert_snapshot!(faults.join("\n"));
}

#[test]
fn a_cron_line_needs_no_quotes() {
    for line in [
        "*/15 * * * *",
        "@daily",
        "0 9 * * 1#2 # the second Monday",
        "'* * * * *'",
    ] {
        assert!(
            parse(&format!("---\nschedule: {line}\n---\nx"))
                .unwrap()
                .schedule
                .is_some(),
            "{line}"
        );
    }
}

#[test]
fn a_near_miss_is_warned_of() {
    let warnings = parse("---\nowner: me\nagnet: codex\n---\nx")
        .unwrap()
        .warnings;
    assert_eq!(
        warnings,
        [Fault::new(3, "`agnet` is ignored; did you mean `agent`?")]
    );
    let warnings = parse("---\ndepends-on: a\n---\nx").unwrap().warnings;
    assert_eq!(
        warnings,
        [Fault::new(
            2,
            "`depends-on` is ignored; did you mean `after`?"
        )]
    );
}

#[test]
fn setting_a_field_leaves_the_rest() {
    assert_eq!(
        with_field("# T\n", "attempt", "2").unwrap(),
        "---\nattempt: 2\n---\n\n# T\n"
    );
    let text = "---\nAttempt: 2\nx:\n  attempt: 9 # mine\n---\nbody";
    assert_eq!(
        with_field(text, "attempt", "3").unwrap(),
        text.replace("Attempt: 2", "attempt: 3")
    );
}

#[test]
fn setting_a_field_replaces_a_value_of_several_lines() {
    let text = "---\nagent:\n  - a\n\n  - b\n# Why\nlabels:\n- x\n---\nbody";
    assert_eq!(
        with_field(text, "agent", "c").unwrap(),
        "---\nagent: c\n# Why\nlabels:\n- x\n---\nbody"
    );
    assert_eq!(
        with_field(text, "labels", "y").unwrap(),
        text.replace("labels:\n- x", "labels: y")
    );
}

#[test]
fn the_paths_that_a_task_mentions_are_found_in_its_title_and_its_body() {
    let task = parse("---\ntitle: Fix a.rs\n---\nSee `./docs/b.md`, and stop.").unwrap();
    assert_eq!(task.mentions(), ["a.rs", "docs/b.md"]);
}

proptest::proptest! {
    #[test]
    fn a_plain_heading_is_what_the_markdown_parser_finds(
        body in "# [a-cé1 ,./:;?'\"()*#\t-]{0,12}(\n[a=# -]{0,4})?"
    ) {
        if let Some(heading) = plain_opening_heading(&body) {
            proptest::prop_assert_eq!(Some(heading.to_owned()), first_markdown_heading(&body));
        }
    }
}
