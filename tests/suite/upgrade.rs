//! `doctor --upgrade`, with the real CLIs.

use crate::support::{Lab, engine, has, rest_of_line};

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
    // The tested versions stand in for the new ones, since their image is in the engine's cache.
    let tested = lab.read(DOCKERFILE);
    let mut pins = Vec::new();
    let mut old = tested.clone();
    for (kind, argument) in ARGUMENTS {
        let version = rest_of_line(&tested, &format!("ARG {argument}="));
        pins.push(format!("{kind}={version}"));
        old = old.replace(&format!("={version}\n"), "=0.0.1\n");
    }
    let upgrade = |pins: &[String]| {
        let mut arguments = vec!["doctor", "--upgrade"];
        arguments.extend(pins.iter().map(String::as_str));
        lab.run(&arguments)
    };
    lab.commit(DOCKERFILE, &old);
    has(upgrade(&pins).refused(), "has an unapproved change");
    let approved = lab.approve(&["--trunk"]);
    has(
        upgrade(&["claude=latest".into()]).refused(),
        "is not a CLI and its version",
    );

    let report = upgrade(&pins).ok();
    assert_eq!(
        report.matches("it did a task, and its guard held").count(),
        3
    );
    assert_eq!(lab.read(DOCKERFILE), tested);
    assert_eq!(lab.json(&["verify"])["trunk"]["approved"], approved);

    let broken = "RUN ln -sf /bin/false /usr/local/bin/codex\n";
    let codex_version = rest_of_line(&tested, "ARG CODEX_VERSION=");
    let with_old_codex = tested.replace(&format!("={codex_version}"), "=0.0.1");
    lab.commit(DOCKERFILE, &(with_old_codex + broken));
    let approved = lab.approve(&["--trunk"]);
    let refused = upgrade(&[format!("codex={codex_version}")]);
    has(&refused.stdout, "was not committed");
    assert_eq!(refused.code, Some(1));
    assert_eq!(lab.head(), approved);
}
