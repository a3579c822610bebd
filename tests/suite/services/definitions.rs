//! What `check` says of a Compose dev container, and what a target gets of one.

use indoc::formatdoc;

use super::{ONE_AGENT, with_service};
use crate::support::postgres::compose_lab;
use crate::support::{engine, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_gets_only_the_main_services_image_and_no_fault_of_another_stops_it() {
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}, environment: [MODE=development], depends_on: [db]}}
          db: {{command: it has no image}}
    "};
    let config = format!("{ONE_AGENT}\nPRODUCTION");
    let working = compose.replace("command: it has no image", "image: never-started");
    let lab = compose_lab(&[("compose.yaml", &working)], &config);
    lab.commit("compose.yaml", &compose);
    lab.plan("deploy", "echo ${MODE-unset} >/srv/log");
    lab.approve(&["--trunk"]);

    lab.up_once();

    assert_eq!(lab.effects(), "unset\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn check_names_a_secret_that_is_not_committed_and_refuses_a_mount_inside_a_submodule() {
    let lab = with_service("secrets: [password], volumes: ['./sql:/sql']");
    let secrets = "secrets: {password: {file: ./password.txt}}\n";
    lab.commit("compose.yaml", &(lab.read("compose.yaml") + secrets));
    let checked = lab.run(&["check"]).ok();
    has(&checked, "compose.yaml:3");
    has(&checked, "`web.secrets password` is left out");

    lab.commit("password.txt", "made-up\n");
    lacks(lab.run(&["check"]).ok(), "left out");

    lab.sh(
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor
            ln -s vendor/sql sql; git add sql; git commit -qm Vendor",
    );
    let checked = lab.run(&["check"]);
    assert_ne!(checked.code, Some(0));
    let report = checked.stdout + &checked.stderr;
    has(&report, "compose.yaml:3");
    has(&report, "is inside the submodule vendor");
}
