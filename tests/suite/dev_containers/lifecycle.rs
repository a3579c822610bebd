//! Users, variables and lifecycle commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{run_task, set_up};
use crate::support::model::{Model, Reply};
use crate::support::{Lab, engine, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn npm_ci_runs_once_for_all_tasks_and_again_when_the_lock_file_changes() {
    let lab = Lab::empty().on_engine();
    let write_project = |lab: &Lab, version: &str| {
        let package = json!({"name": "greeting", "version": version});
        lab.write("vendor/package.json", &package.to_string());
        lab.write("vendor/index.js", &format!("module.exports = '{version}'"));
        let tar_file = format!("file:vendor/greeting-{version}.tgz");
        let project = json!({"name": "shop", "dependencies": {"greeting": tar_file}});
        lab.write("package.json", &project.to_string());
        let pack = "(cd vendor && npm pack) && npm install --package-lock-only --offline";
        engine::in_peers_image(&lab.repo, pack);
    };
    write_project(&lab, "1.0.0");
    lab.write(".gitignore", "node_modules\n");
    let definition = json!({
        "image": engine::peers_image(),
        "postCreateCommand": "npm ci --no-audit && date +%s%N >node_modules/installed-at",
    });
    let lab = set_up(lab, &definition);
    let version = r#"node -p "require('greeting')""#;
    let script = format!("{version}; cat node_modules/installed-at");

    let first = run_task(
        &lab,
        "first",
        &format!("{script}; rm -r node_modules/greeting"),
    );
    assert!(first.output.starts_with("1.0.0\n"), "{}", first.output);
    assert_eq!(lab.changed("first"), "report");

    // An approval that changes no dependency builds nothing, and a task's damage is not passed on.
    lab.commit("README.md", "A shop\n");
    lab.approve(&["--trunk"]);
    let second = run_task(&lab, "second", &script);
    assert_eq!(second.output, first.output);
    lacks(&second.log, "postCreateCommand");

    // Until the new lock file is approved, the command runs again in the workspace.
    write_project(&lab, "2.0.0");
    lab.git(&["add", "--all"]);
    lab.git(&["commit", "--quiet", "--message", "Upgrade"]);
    assert_eq!(run_task(&lab, "third", version).output, "2.0.0");
    has(
        lab.run(&["logs", "third"]).ok(),
        "has changed since the image",
    );

    lab.approve(&["--trunk"]);
    let fourth = run_task(&lab, "fourth", version);
    assert_eq!(fourth.output, "2.0.0");
    has(&fourth.log, "postCreateCommand: npm ci");
    lacks(
        lab.run(&["logs", "fourth"]).ok(),
        "has changed since the image",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn commands_of_each_form_run_in_order_as_the_user_and_nothing_comes_from_the_host() {
    let mut lab = Lab::empty().on_engine();
    lab.env
        .insert("HOST_SECRET".into(), "made-up-secret".into());
    let image = engine::tools_image();
    let label =
        r#"[{"remoteUser": "dev", "onCreateCommand": "id -un >>order", "privileged": true}]"#;
    let dockerfile = formatdoc! {"
        FROM {image}
        RUN useradd --create-home --uid 1234 dev && mkdir /app && echo old >/app/name
        WORKDIR /app
        LABEL devcontainer.metadata='{label}'
    "};
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    lab.write("name", "shop\n");
    lab.write("docs/old.md", "Old\n");
    let ran_on_host = lab.beside("ran-on-host");
    let definition = json!({
        "build": {"dockerfile": "Dockerfile"},
        "workspaceFolder": "/app",
        "workspaceMount": "source=${localWorkspaceFolder},target=/app,type=bind",
        "initializeCommand": ["touch", ran_on_host],
        "containerEnv": {"WORDS": "it's \"$x\" \\", "LINES": "a\nb"},
        "remoteEnv": {
            "TOOLS": "${containerWorkspaceFolder}/bin:${containerEnv:WORDS}",
            "SECRET": "${localEnv:HOST_SECRET}",
            "MODE": "${localEnv:HOST_SECRET:plain}",
        },
        "postStartCommand": "echo start $(id -u) >>order; exit 3",
        "postAttachCommand": "echo attach >>order",
        "postCreateCommand": {
            "one": "echo post $(cat /app/name) [${localEnv:HOST_SECRET}] $LINES >>order",
            "two": ["touch", "$not; a shell"],
        },
        "updateContentCommand": ["sh", "-c", "printf '%s\\n' \"update $WORDS\" >>order"],
        "onCreateCommand": "echo create $(git ls-files name) >>order",
    });
    let lab = set_up(lab, &definition);
    lab.git(&["rm", "-r", "--quiet", "docs/old.md"]);
    lab.git(&["commit", "--quiet", "--message", "Remove the docs"]);

    let script = indoc! {r#"
        cat order
        ls *shell
        printf '%s\n' "$TOOLS" "${SECRET-unset} $MODE"
        test -e docs/old.md || echo "a deleted file stays deleted"
        echo new >name; cat /app/name
    "#};
    let report = run_task(&lab, "a", script);
    let expected = indoc! {r#"
        dev
        create name
        update it's "$x" \
        post shop [] a b
        start 1000
        $not; a shell
        /workspace/repo/bin:it's "$x" \
        unset plain
        a deleted file stays deleted
        new"#};
    assert_eq!(report.output, expected);
    assert_eq!(lab.changed("a"), "name\nreport");
    has(lab.run(&["logs", "a"]).ok(), "`postStartCommand` failed");
    has(&report.log, "`initializeCommand` is ignored");
    has(&report.log, "the image's metadata: `privileged` is ignored");
    assert!(!ran_on_host.exists());
    let container = engine::inspect(&lab.container("script"));
    assert_eq!(container["HostConfig"]["Privileged"], false);
    lacks(container.to_string(), "made-up-secret");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_create_command_that_fails_stops_the_build_with_its_words_and_the_way_out() {
    let definition = json!({
        "image": engine::tools_image(),
        "postCreateCommand": {"good": "true", "bad": "echo no $((1 + 1))nd firewall; exit 7"},
    });
    let lab = set_up(Lab::empty().on_engine(), &definition);
    let doctor = lab.run(&["doctor", "--fix"]);
    assert_ne!(doctor.code, Some(0));
    let said = doctor.stdout + &doctor.stderr;
    has(&said, "no 2nd firewall");
    has(&said, "customizations.agentlab.ignore");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_create_command_that_needs_a_service_runs_before_each_task_instead() {
    let lab = Lab::empty().on_engine();
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}, volumes: ['..:/code']}}
          shop-db: {{image: {image}, command: sleep 999}}
    "};
    lab.write(".devcontainer/compose.yaml", &compose);
    lab.write("api/README.md", "The API\n");
    let definition = json!({
        "dockerComposeFile": "compose.yaml",
        "service": "app",
        "workspaceFolder": "/code/api",
        "onCreateCommand": "echo installed by $(id -u) >>order",
        "updateContentCommand": "grep -qw shop-db /etc/hosts && echo migrated by $(id -u) >>order",
        "postCreateCommand": "echo seeded by $(id -u) >>order",
    });
    let lab = set_up(lab, &definition);
    let report = run_task(&lab, "a", "test /code -ef . && cat api/order");
    assert_eq!(
        report.output,
        "installed by 0\nmigrated by 1000\nseeded by 1000"
    );
}

/// A Compose dev container whose image was built while its first command's registry was down. Its
/// second command needs a service. The registry is up once the flag is set.
fn built_during_an_outage() -> (Lab, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let is_up_now = is_up.clone();
    let registry = Model::start(move |_| match is_up_now.load(Ordering::Relaxed) {
        true => Reply::json(200, &json!("package")),
        false => Reply::json(503, &json!({})),
    });
    let lab = Lab::empty().on_engine();
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}}}
          shop-db: {{image: {image}, command: sleep 999}}
    "};
    lab.write(".devcontainer/compose.yaml", &compose);
    // The lab's path keeps the builder from answering with what it cached for another test.
    let download = format!(
        "curl -fsS -o /installed {}{}",
        registry.url,
        lab.repo.display()
    );
    let definition = json!({
        "dockerComposeFile": "compose.yaml",
        "service": "app",
        "onCreateCommand": download,
        "postCreateCommand": "grep -qw shop-db /etc/hosts && echo migrated >migrations",
    });
    let lab = set_up(lab, &definition);
    lab.run(&["attach", "script", "--", "true"]).ok();
    (lab, is_up)
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_create_command_that_was_put_off_in_an_outage_is_built_again_by_the_run_that_it_fails() {
    let (lab, is_up) = built_during_an_outage();
    lab.reconfigure("agents:", "retry: {times: 0}\nagents:");
    lab.script("during", "", "true");
    lab.up_once();
    has(lab.expect("during", "failed"), "`onCreateCommand` failed");
    has(lab.run(&["logs", "during"]).ok(), "503");

    is_up.store(true, Ordering::Relaxed);
    let report = run_task(&lab, "after", "cat /installed migrations");
    assert_eq!(report.output, "\"package\"migrated");
    assert_eq!(lab.history("after"), ["script request: finished"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn doctor_names_a_create_command_that_was_put_off_and_builds_it_again() {
    let (lab, is_up) = built_during_an_outage();
    has(
        lab.run(&["doctor"]).stdout,
        "it runs before each task instead",
    );

    is_up.store(true, Ordering::Relaxed);
    has(
        lab.run(&["doctor", "--fix"]).stdout,
        "has passed in a new build",
    );
    assert_eq!(lab.exec("script", "cat /installed").ok(), "\"package\"");
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_what_a_command_reads_makes_it_run_again_and_the_images_own_files_stay() {
    let lab = Lab::empty().on_engine();
    let image = engine::tools_image();
    let dockerfile = format!("FROM {image}\nRUN mkdir /app && echo kept >/app/venv\n");
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    lab.write("api/setup.sh", "date +%s%N >/installed-at\n");
    let definition = json!({
        "build": {"dockerfile": "Dockerfile", "context": ".."},
        "workspaceFolder": "/app",
        "postCreateCommand": "cd api && sh setup.sh",
    });
    let lab = set_up(lab, &definition);
    let script = "cat /app/venv /installed-at";
    let first = run_task(&lab, "a", script).output;
    assert!(first.starts_with("kept\n"), "{first}");

    lab.commit("README.md", "A shop\n");
    lab.approve(&["--trunk"]);
    assert_eq!(run_task(&lab, "b", script).output, first);

    lab.commit("api/setup.sh", "echo newer >/installed-at\n");
    lab.approve(&["--trunk"]);
    assert_eq!(run_task(&lab, "c", script).output, "kept\nnewer");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_gets_no_feature_and_no_command_and_their_failure_stops_no_deploy() {
    let lab = Lab::empty().on_engine();
    lab.write(".devcontainer/tool/devcontainer-feature.json", "{}");
    lab.write(".devcontainer/tool/install.sh", "touch /installed\n");
    let definition = json!({
        "image": engine::tools_image(),
        "features": {"./tool": {}},
        "postCreateCommand": "false",
        "containerEnv": {"MOOD": "calm"},
        "remoteEnv": {"MOOD": "for agents"},
    });
    let lab = set_up(lab, &definition);
    let mount = format!("{}:/srv", lab.production.display());
    let target = format!("targets: {{production: {{mounts: ['{mount}']}}}}\nagents:");
    lab.reconfigure("agents:", &target);
    lab.plan("deploy", "test ! -e /installed && echo $MOOD >/srv/mood");
    lab.approve(&["--trunk"]);
    let log = lab.up_once();
    let mood = std::fs::read_to_string(lab.production.join("mood"));
    assert_eq!(mood.unwrap_or(log), "calm\n");
}
