//! What `check` finds in a dev container before a run is paid for.

use indoc::{formatdoc, indoc};

use super::{AGENTS, DEFINITION};
use crate::support::{Lab, has, lacks};

const DOCKERFILE: &str = ".devcontainer/Dockerfile";
const COMPOSE: &str = ".devcontainer/compose.yaml";

/// Commits a definition that has these members on its second line.
fn define(lab: &Lab, members: &str) {
    lab.commit(DEFINITION, &format!("{{\n{members}\n}}\n"));
}

fn lab_with(members: &str) -> Lab {
    let lab = Lab::empty().set_up("", AGENTS);
    define(&lab, members);
    lab
}

fn lab_with_compose() -> Lab {
    lab_with(r#""dockerComposeFile": "compose.yaml", "service": "app""#)
}

/// `place` is a path and a line.
#[track_caller]
fn assert_refused(lab: &Lab, place: &str, message: &str) {
    let checked = lab.run(&["check"]);
    has(
        &checked.stdout,
        &format!("devcontainer: {place}: {message}"),
    );
    assert_eq!(checked.code, Some(1));
}

#[test]
fn a_dockerfile_that_cannot_be_built_is_refused() {
    let lab = lab_with(r#""build": {"dockerfile": "Dockerfile"}"#);
    lab.commit("requirements.txt", "six\n");
    for (dockerfile, line, message) in [
        ("# Nothing\n", 1, "there is no `FROM`"),
        ("ARG A\nRUN true\n", 2, "`RUN` comes before any `FROM`"),
        ("FROM a\nCOPY b\n", 2, "write `COPY SOURCE DESTINATION`"),
        ("FROM a\nCOPY b /c # d\n", 2, "a comment cannot follow"),
        ("FROM a\nADD --chown b c /\n", 2, "write `--chown=VALUE`"),
        ("FROM a # ours\n", 1, "write `FROM IMAGE` or"),
        (
            "FROM a\nRUNN b\n",
            2,
            "`RUNN` is not an instruction; did you mean `RUN`?",
        ),
        (
            "FROM a\nRUN b\n && c\n",
            3,
            "`&&` is not an instruction; if it continues",
        ),
        (
            "FROM a\nCOPY requirements.txt /\n",
            2,
            "`requirements.txt` is not in the build's context, which is .devcontainer",
        ),
    ] {
        lab.commit(DOCKERFILE, dockerfile);
        assert_refused(&lab, &format!("{DOCKERFILE}:{line}"), message);
    }
}

#[test]
fn a_target_must_be_a_stage_and_needs_only_its_own_files() {
    let lab = lab_with(r#""build": {"target": "dev", "context": ".."}"#);
    lab.commit(DOCKERFILE, "FROM a AS base\nFROM base AS release\n");
    let message = "`build.target` is `dev`, and the Dockerfile has no such stage; \
                   name one of base, release";
    assert_refused(&lab, &format!("{DEFINITION}:2"), message);

    lab.commit("src/main.c", "\n");
    let dockerfile = indoc! {"
        FROM a AS dev
        COPY src/main.c optional* /
        FROM dev
        COPY dist /
    "};
    lab.commit(DOCKERFILE, dockerfile);
    lab.run(&["check"]).ok();
}

#[test]
fn a_misspelt_key_or_option_and_a_value_of_the_wrong_kind_are_refused() {
    let lab = lab_with(r#""image": "a""#);
    lab.commit(".devcontainer/f/install.sh", "true\n");
    let manifest = r#"{"id": "f", "options": {"width": {"type": "string"}}}"#;
    lab.commit(".devcontainer/f/devcontainer-feature.json", manifest);
    for (member, message) in [
        (
            r#""postCreateComand": "make""#,
            "`postCreateComand` is not a key; did you mean `postCreateCommand`?",
        ),
        (
            r#""feature": {}"#,
            "`feature` is not a key; did you mean `features`?",
        ),
        (
            r#""build": {"arg": {}}"#,
            "`build.arg` is not a key; did you mean `args`?",
        ),
        (
            r#""customizations": {"agentlab": {"ignores": []}}"#,
            "`customizations.agentlab.ignores` is not a key; did you mean `ignore`?",
        ),
        (
            r#""postCreateCommand": 5"#,
            "`postCreateCommand` is not a command",
        ),
        (r#""image": "a:""#, "`image` is not an image's name"),
        (
            r#""features": {"./f": {"widht": 1}}"#,
            r#"`features["./f"]` has no option `widht`; did you mean `width`?"#,
        ),
    ] {
        define(&lab, &format!(r#""image": "a", {member}"#));
        assert_refused(&lab, &format!("{DEFINITION}:2"), message);
    }

    define(&lab, r#""image": "a", "features": {"./f": {"colour": 1}}"#);
    has(
        lab.run(&["check"]).ok(),
        "has no option `colour`; remove it",
    );
}

#[test]
fn keys_that_change_nothing_for_an_agent_get_no_warning() {
    let lab = lab_with(indoc! {r#"
        "image": "a", "runArgs": ["--init", "--rm", "--name", "shop"], "privileged": false,
        "mounts": [], "postAttachCommand": "b", "_features": {}, "settings": {}, "secrets": {},
        "postStopCommand": "c"
    "#});
    lacks(lab.run(&["check"]).ok(), "warning");

    define(&lab, r#""image": "a", "runArgs": ["--init", "--env=A=b"]"#);
    has(lab.run(&["check"]).ok(), "put variables in `containerEnv`");
}

#[test]
fn doctor_repeats_a_misspelt_key_of_the_approved_definition() {
    let lab = lab_with(r#""image": "a", "postCreateComand": "make""#);
    lab.approve(&["--trunk"]);
    has(
        lab.run(&["doctor"]).stdout,
        "did you mean `postCreateCommand`?",
    );
}

#[test]
fn a_compose_file_that_cannot_work_is_refused() {
    let lab = lab_with_compose();
    for (test_db, message) in [
        (
            "{image: 'b:${TAG}'}",
            "the image of `test-db` is `b:`, which is not an image's name",
        ),
        (
            "{image: b, ports: ['5433:5432']}",
            "`db` and `test-db` both listen on port 5432",
        ),
        (
            "{image: b, enviroment: [A=b]}",
            "`test-db.enviroment` is not a key; did you mean `environment`?",
        ),
        (
            "{image: b, healthcheck: {retires: 9}}",
            "`test-db.healthcheck.retires` is not a key; did you mean `retries`?",
        ),
        (
            "{image: b, depends_on: {db: {condition: healthy}}}",
            "`services.test-db.depends_on`: `condition` must be one of service_started",
        ),
        (
            "{build: {dockerfile_inline: 'FROM a', target: dev}}",
            "`build.target` is `dev`, and the Dockerfile has no such stage; remove it",
        ),
    ] {
        let compose = formatdoc! {"
            services:
              app: {{image: a}}
              db: {{image: a, expose: [5432]}}
              test-db: {test_db}
        "};
        lab.commit(COMPOSE, &compose);
        assert_refused(&lab, &format!("{COMPOSE}:4"), message);
    }

    lab.commit(COMPOSE, "");
    assert_refused(&lab, &format!("{COMPOSE}:1"), "there are no `services`");
}

#[test]
fn each_warning_of_a_compose_file_has_its_cause_and_a_template_gets_none() {
    let lab = lab_with_compose();
    let template = indoc! {"
        services:
          app:
            {image: a, command: sleep infinity, network_mode: 'service:db', volumes: ['../..:/w']}
          db: {image: b, restart: always, ports: ['5432:5432'], volumes: ['data:/data']}
    "};
    lab.commit(COMPOSE, template);
    lacks(lab.run(&["check"]).ok(), "warning");

    lab.commit(
        COMPOSE,
        &format!("{template}  worker: {{extends: db, command: work}}\n"),
    );
    has(lab.run(&["check"]).ok(), "both listen on port 5432");

    let compose = indoc! {"
        services:
          app: {image: a, volumes: ['/run/made-up.sock:/run/made-up.sock'], cap_add: [SYS_PTRACE]}
          db: {image: 'b:1', environment: ['PASSWORD=${SECRET}', TOKEN, 'A=${B:-c}']}
          test-db: {image: 'b:2', mem_limit: 1g, env_file: .env.local}
    "};
    lab.commit(COMPOSE, compose);
    let said = lab.run(&["check"]).ok();
    for warning in [
        "`app.volumes /run/made-up.sock` is left out, because a container gets nothing of the host",
        "`app.cap_add` is left out, because it would weaken",
        "`db.environment $SECRET` has no value, because the host's environment is never read",
        "`db.environment $TOKEN` has no value",
        "`test-db.mem_limit` is left out, because agentlab sets the limits",
        ".env.local` is left out, because it is not a file of the commit",
        "`db` and `test-db` both run b, and may want one port",
    ] {
        has(&said, warning);
    }
    lacks(&said, "$B");
}

#[test]
fn check_names_the_changes_that_it_has_not_read() {
    let lab = lab_with(r#""image": "a""#);
    assert_eq!(lab.run(&["check"]).stderr, "");

    lab.write(DEFINITION, "{");
    let checked = lab.run(&["check"]);
    assert_eq!(checked.code, Some(0));
    has(
        &checked.stderr,
        &format!("not the changes to {DEFINITION}."),
    );

    lab.git(&["add", DEFINITION]);
    assert_eq!(lab.run(&["check", "--staged"]).code, Some(1));
}
