//! The projects in `projects/`, each of which has a dev container of its own.

use std::fs;

use super::driver::{Shape, Tests, new_lab};
use crate::support::registry::Registry;
use crate::support::repos::{add_lfs_files, add_submodule, commit_project};
use crate::support::{Lab, engine, postgres};

const PROJECTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/shapes/projects");
const DEFINITION: &str = ".devcontainer/devcontainer.json";

/// A repo with a copy of the project. `base_image` is the one that its dev container starts from.
fn project(name: &str, base_image: fn() -> &'static str) -> Lab {
    base_image();
    let lab = new_lab();
    lab.sh(&format!("cp -R '{PROJECTS}/{name}/.' ."));
    commit_project(&lab, &[]);
    lab
}

/// Starts a registry, signs the project's owner in, and writes its address into the definition.
fn start_registry_for(lab: &Lab) -> Registry {
    let registry = Registry::with_password();
    registry.log_in(lab);
    let definition = lab.read(DEFINITION).replace("REGISTRY", &registry.host);
    lab.commit(DEFINITION, &definition);
    registry
}

#[test]
#[ignore = "needs a Docker engine"]
fn node() {
    let shape = Shape {
        agent: "claude",
        tests: Tests::ProposedByInit,
        source: "src/session.js",
        fix: "s/1m/1h/",
        failure: "actual: 60000",
        success: "# fail 0",
    };
    shape.assert_works(&project("node", engine::peers_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn python() {
    let shape = Shape {
        agent: "codex",
        tests: Tests::ProposedByInit,
        source: "src/domains/__init__.py",
        fix: "s/upper/lower/",
        failure: "XN--BCHER-KVA.EXAMPLE",
        success: "1 passed",
    };
    shape.assert_works(&project("python", engine::peers_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn rust() {
    let shape = Shape {
        agent: "gemini",
        tests: Tests::ProposedByInit,
        source: "src/lib.rs",
        fix: "s|/ 10|/ 100|",
        failure: r#"left: "420""#,
        success: "1 passed; 0 failed",
    };
    shape.assert_works(&project("rust", engine::tools_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn go() {
    let shape = Shape {
        agent: "codex",
        tests: Tests::ProposedByInit,
        source: "greet.go",
        fix: "s/Goodbye/Hello/",
        failure: "the greeting is Goodbye, Ada",
        success: "ok  \texample.com/greet",
    };
    shape.assert_works(&project("go", engine::tools_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn java() {
    let shape = Shape {
        agent: "claude",
        tests: Tests::ProposedByInit,
        source: "src/main/java/Weeks.java",
        fix: "s/5/7/",
        failure: "expected:<14> but was:<10>",
        success: "Tests run: 1, Failures: 0, Errors: 0",
    };
    shape.assert_works(&project("java", engine::tools_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn musl_and_busybox() {
    let shape = Shape {
        agent: "claude",
        tests: Tests::Own("sh test.sh"),
        source: "total.awk",
        fix: "s/=/+=/",
        failure: "the total is 100",
        success: "the total is 5050",
    };
    shape.assert_works(&project("musl", engine::musl_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_feature_from_a_registry() {
    let lab = project("features", engine::tools_image);
    let registry = start_registry_for(&lab);
    lab.sh("tar -cf ../feature.tar -C feature .");
    registry.publish_feature("bats", &fs::read(lab.beside("feature.tar")).unwrap());
    let shape = Shape {
        agent: "gemini",
        tests: Tests::Own("run-bats test"),
        source: "slug.sh",
        fix: "s/_/-/",
        failure: "# the slug is hello_world",
        success: "1..1\nok 1 words are joined by hyphens",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_private_image() {
    let lab = project("private_image", engine::musl_image);
    let registry = start_registry_for(&lab);
    lab.sh("docker build --network=none --tag agentlab-test-toolbox image");
    registry.push(&lab, "agentlab-test-toolbox", "toolbox");
    let shape = Shape {
        agent: "codex",
        tests: Tests::Own("sh $TOOLBOX/compare.sh releases.sh releases.expected"),
        source: "releases.sh",
        fix: "s/-k 2/-k 2n/",
        failure: "+1.10",
        success: "releases.sh prints what is expected",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn compose_with_postgresql() {
    postgres::image();
    let shape = Shape {
        agent: "gemini",
        tests: Tests::ProposedByInit,
        source: "src/orders.js",
        fix: "s/max/sum/",
        failure: "actual: 450",
        success: "# fail 0",
    };
    shape.assert_works(&project("compose", engine::peers_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_user_other_than_root() {
    let shape = Shape {
        agent: "gemini",
        tests: Tests::ProposedByInit,
        source: "tax.py",
        fix: "s/reduced/standard/",
        failure: "assert 1050 == 1200",
        success: "3 passed",
    };
    shape.assert_works(&project("non_root", engine::peers_image));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_submodule() {
    let lab = project("submodule", engine::peers_image);
    add_submodule(&lab);
    let shape = Shape {
        agent: "codex",
        tests: Tests::ProposedByInit,
        source: "src/about.js",
        fix: "s/HEAD^/HEAD/",
        failure: "actual: 'v1'",
        success: "# fail 0",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn files_in_lfs() {
    let lab = project("lfs", engine::peers_image);
    add_lfs_files(&lab, ".");
    let shape = Shape {
        agent: "claude",
        tests: Tests::ProposedByInit,
        source: "samples.py",
        fix: "s/split(.*)/splitlines())/",
        failure: "assert 100001 == 100000",
        success: "1 passed",
    };
    shape.assert_works(&lab);
}
