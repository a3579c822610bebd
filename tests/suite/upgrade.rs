//! `doctor --upgrade`, with the real CLIs.

use crate::support::{Lab, engine, has};

const DOCKERFILE: &str = ".devcontainer/Dockerfile";
const ARGUMENTS: [(&str, &str); 3] = [
    ("claude", "CLAUDE_CODE_VERSION"),
    ("codex", "CODEX_VERSION"),
    ("gemini", "GEMINI_CLI_VERSION"),
];

#[test]
#[ignore = "needs a Docker engine"]
fn new_pins_are_committed_only_if_they_work_and_wait_for_approval() {
    engine::warm_default_image();
    let lab = Lab::empty().on_engine();
    lab.run(&["init", "--yes"]).ok();
    // The tested versions play the new ones, since their image is in the engine's cache.
    let tested = lab.read(DOCKERFILE);
    let mut wishes = Vec::new();
    let old = ARGUMENTS
        .iter()
        .fold(tested.clone(), |file, (kind, argument)| {
            let version = tested
                .split_once(&format!("ARG {argument}="))
                .unwrap()
                .1
                .lines()
                .next()
                .unwrap();
            wishes.push(format!("{kind}={version}"));
            file.replace(&format!("={version}\n"), "=0.0.1\n")
        });
    let upgrade = |wishes: &[String]| {
        lab.run(
            &[
                vec!["doctor", "--upgrade"],
                wishes.iter().map(String::as_str).collect(),
            ]
            .concat(),
        )
    };
    lab.commit(DOCKERFILE, &old);
    has(upgrade(&wishes).refused(), "has an unapproved change");
    let approved = lab.approve(&["--trunk"]);
    has(
        upgrade(&["claude=latest".into()]).refused(),
        "is not a CLI and its version",
    );

    assert_eq!(
        upgrade(&wishes)
            .ok()
            .matches("it did a task, and its guard held")
            .count(),
        3
    );
    assert_eq!(lab.read(DOCKERFILE), tested.clone());
    assert_eq!(lab.json(&["verify"])["trunk"]["approved"], approved);

    let broken = "RUN ln -sf /bin/false /usr/local/bin/codex\n";
    lab.commit(
        DOCKERFILE,
        &(tested.replace(&wishes[1][5..], "=0.0.1") + broken),
    );
    let approved = lab.approve(&["--trunk"]);
    let refused = upgrade(&wishes[1..2]);
    has(&refused.stdout, "was not committed");
    assert_eq!(refused.code, Some(1));
    assert_eq!(lab.head(), approved);
}
