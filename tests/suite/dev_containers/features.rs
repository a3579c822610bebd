//! Features from the repo, from a real registry, and from an https address.

use std::fs;

use indoc::indoc;
use serde_json::{Value, json};

use super::{DEFINITION, run_task, set_up};
use crate::support::model::{Model, Reply};
use crate::support::registry::Registry;
use crate::support::tls::Authority;
use crate::support::{Lab, engine, has, lacks};

/// An installer that adds a line to `/installed`.
fn installer(words: &str) -> String {
    format!("#!/bin/sh\nprintf '%s\\n' \"{words}\" >>/installed\n")
}

/// A feature as a tar file. `flags` are for `tar`.
fn pack(lab: &Lab, manifest: &Value, words: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("devcontainer-feature.json"), manifest.to_string()).unwrap();
    fs::write(path("install.sh"), installer(words)).unwrap();
    let tar_file = lab.beside("feature.tar");
    let tar_name = tar_file.display();
    let folder_name = folder.path().display();
    lab.sh(&format!("tar {flags} {tar_name} -C {folder_name} ."));
    fs::read(tar_file).unwrap()
}

fn failed_build(lab: &Lab) -> String {
    let doctor = lab.run(&["doctor", "--fix"]);
    assert_ne!(doctor.code, Some(0));
    doctor.stdout + &doctor.stderr
}

#[test]
#[ignore = "needs a Docker engine"]
fn features_of_each_kind_are_installed_in_order_with_their_options_variables_and_commands() {
    let mut lab = Lab::empty().on_engine();
    let registry = Registry::with_tokens();
    registry.log_in(&lab);
    let base = json!({
        "id": "base",
        "options": {"version": {"default": "lts"}, "with-docs": {"default": true}},
        "containerEnv": {"TOOL_HOME": "/opt/tool", "TOOL_PATH": "${TOOL_HOME}/bin"},
        "postCreateCommand": "echo hook of base >>order",
        "privileged": true,
    });
    let words = "base $VERSION $WITH_DOCS $TOOL_PATH $_REMOTE_USER $_REMOTE_USER_HOME";
    registry.publish_feature("base", &pack(&lab, &base, words, "-cf"));
    let app =
        json!({"id": "app", "dependsOn": {registry.feature_id("base"): {"with-docs": false}}});
    registry.publish_feature("app", &pack(&lab, &app, "app $VERSION", "-cf"));

    let zipped = pack(&lab, &json!({"id": "zipped"}), "zipped", "-czf");
    let authority = Authority::vouching_for(&["127.0.0.1"]);
    lab.write("../authority.pem", &authority.pem);
    let authority_file = lab.beside("authority.pem").display().to_string();
    lab.env.insert("SSL_CERT_FILE".into(), authority_file);
    let site = Model::at("127.0.0.1", Some(authority), move |request| {
        if request.path == "/storage" {
            return Reply::bytes("application/gzip", [zipped.clone()]);
        }
        Reply::json(302, &json!({})).header("location", "/storage")
    });
    let zipped_id = format!("https://{}/devcontainer-feature-zipped.tgz", site.address());

    let local = json!({"id": "local", "installsAfter": [registry.feature_id("app")]});
    lab.write(
        ".devcontainer/local/devcontainer-feature.json",
        &local.to_string(),
    );
    lab.write(".devcontainer/local/install.sh", &installer("local $WORDS"));
    let mut definition = json!({
        "image": engine::tools_image(),
        "remoteUser": "root",
        "features": {
            "./local": {"words": "it's \"$(x)\""},
            registry.feature_id("app"): "2.1",
            &zipped_id: {},
        },
        "overrideFeatureInstallOrder": [zipped_id],
        "postCreateCommand": "echo ours >>order",
    });
    let lab = set_up(lab, &definition);

    let script = "cat /installed order; echo $TOOL_PATH";
    let first = run_task(&lab, "a", script);
    let expected = indoc! {r#"
        zipped
        base lts false /opt/tool/bin root /root
        app 2.1
        local it's "$(x)"
        hook of base
        ours
        /opt/tool/bin"#};
    assert_eq!(first.output, expected);
    has(&first.log, "ours/base:1: `privileged` is ignored");
    lacks(&first.log, "made-up");

    // The features are neither fetched nor installed again for another command.
    drop(registry);
    definition["postCreateCommand"] = json!("echo newer >>order");
    lab.commit(DEFINITION, &definition.to_string());
    lab.approve(&["--trunk"]);
    let second = run_task(&lab, "b", script);
    assert_eq!(second.output, expected.replace("ours", "newer"));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_private_feature_needs_a_login_and_the_lock_file_holds_it_to_one_version() {
    let lab = Lab::empty().on_engine();
    let registry = Registry::with_tokens();
    let manifest = json!({"id": "tool"});
    let locked = registry.publish_feature("tool", &pack(&lab, &manifest, "locked", "-cf"));
    registry.publish_feature("tool", &pack(&lab, &manifest, "newer", "-cf"));
    let id = registry.feature_id("tool");
    let lock = json!({"features": {&id: {"integrity": locked}}});
    lab.write(".devcontainer/devcontainer-lock.json", &lock.to_string());
    let definition = json!({"image": engine::tools_image(), "features": {&id: {}}});
    let lab = set_up(lab, &definition);

    let said = failed_build(&lab);
    has(&said, &format!("cannot get the feature {id}"));
    has(&said, &format!("docker login {}", registry.host));

    registry.log_in(&lab);
    assert_eq!(run_task(&lab, "a", "cat /installed").output, "locked");
}
