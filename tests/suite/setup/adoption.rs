//! What `init` makes of a repo's branches, folders, dev container and projects.

use indoc::indoc;

use crate::support::repos::{Files, commit_project};
use crate::support::{Lab, has, lacks};

const CONFIG: &str = ".agentlab/config.yaml";
const DOCKERFILE: &str = ".devcontainer/Dockerfile";
const WITH_TESTS: &str = r#"{"scripts": {"test": "node --test"}}"#;

fn repo_with(files: Files<'_>) -> Lab {
    let lab = Lab::empty();
    commit_project(&lab, files);
    lab
}

/// Returns what `init` said too.
fn adopt(files: Files<'_>) -> (Lab, String) {
    let lab = repo_with(files);
    let said = lab.run(&["init", "--yes"]).ok();
    (lab, said)
}

fn trunk_of(lab: &Lab) -> serde_json::Value {
    lab.json(&["status"])["trunk"]["name"].take()
}

fn clone_of(lab: &Lab, options: &str) -> Lab {
    let clone = Lab::empty();
    clone.sh(&format!("git clone -q {options} {} .", lab.repo.display()));
    clone
}

#[test]
fn trunk_is_the_remotes_default_branch_in_every_clone() {
    let hub = repo_with(&[("README.md", "Ours.\n")]);
    hub.git(&["switch", "--quiet", "--create", "develop"]);
    let lab = clone_of(&hub, "--branch main");
    has(lab.run(&["init", "--yes"]).refused(), "git switch develop");

    lab.git(&["switch", "--quiet", "develop"]);
    lacks(lab.run(&["init", "--yes"]).ok(), "agentlab.trunk");
    assert_eq!(trunk_of(&lab), "develop");

    let other = clone_of(&lab, "");
    other.git(&["branch", "main", "origin/main"]);
    other.run(&["trust", "--yes"]).ok();
    assert_eq!(trunk_of(&other), "develop");
}

#[test]
fn another_trunk_can_be_named() {
    let lab = repo_with(&[("README.md", "Ours.\n")]);
    for (name, complaint) in [
        ("a..b", "cannot be a branch's name"),
        ("agent/x", "cannot be trunk"),
        ("live", "git switch live"),
    ] {
        has(
            lab.run(&["init", "--yes", "--trunk", name]).refused(),
            complaint,
        );
    }
    lab.git(&["switch", "--quiet", "--create", "live"]);
    let said = lab.run(&["init", "--yes", "--trunk", "live"]).ok();
    has(said, "git config agentlab.trunk live");
    assert_eq!(trunk_of(&lab), "live");
    has(lab.run(&["init"]).ok(), "was set up in");

    lab.git(&["branch", "--force", "main"]);
    lab.sh("rm -r $AGENTLAB_HOME; agentlab trust --yes");
    assert_eq!(trunk_of(&lab), "live");

    let new = Lab::empty();
    new.run(&["init", "--yes", "--trunk", "live"]).ok();
    assert_eq!(new.git(&["branch", "--show-current"]), "live");
    assert_eq!(trunk_of(&new), "live");
}

#[test]
fn a_tasks_folder_that_is_the_projects_is_left_to_it() {
    for theirs in [
        "tasks/main.yml",
        "tasks/db/seed.rake",
        "tasks.py",
        "tasks",
        "Tasks/a.md",
    ] {
        let (lab, said) = adopt(&[(theirs, "theirs\n")]);
        has(
            said,
            &format!("Tasks go in agent-tasks/, since the project has {theirs}."),
        );
        lab.run(&["task", "Work"]).ok();
        assert_eq!(lab.task("work")["path"], "agent-tasks/work.md");
        assert!(lab.repo.join("agent-tasks/README.md").exists());
        assert!(!lab.repo.join("tasks/README.md").exists());
    }
    let (_, said) = adopt(&[
        ("tasks/main.yml", ""),
        ("tasks/notes.md", "# Notes\n"),
        ("agent-tasks/a", ""),
    ]);
    has(&said, "Tasks go in agent-tasks-2/");
    has(&said, "No task would start.");
}

/// A project, and what must be in the config and in the Dockerfile for it.
struct Case<'a> {
    files: Files<'a>,
    config: &'a [&'a str],
    dockerfile: &'a [&'a str],
}

const CASES: &[Case<'_>] = &[
    Case {
        files: &[
            ("package.json", WITH_TESTS),
            ("package-lock.json", "{}"),
            (".nvmrc", "v22.3.0\n"),
        ],
        config: &[
            "    npm ci\n",
            "tests: CI=true npm run test",
            "egress: [registry.npmjs.org]",
        ],
        dockerfile: &["COPY --from=node:22.3.0-slim"],
    },
    Case {
        files: &[("package.json", WITH_TESTS), (".nvmrc", "lts/*\n")],
        config: &[],
        dockerfile: &["COPY --from=node:lts-slim"],
    },
    Case {
        files: &[
            ("package.json", r#"{"engines": {"node": ">=18"}}"#),
            ("package-lock.json", r#"{"engines": {"node": ">=26"}}"#),
        ],
        config: &[],
        dockerfile: &["COPY --from=node:26-slim"],
    },
    Case {
        files: &[
            ("package.json", r#"{"engines": {"node": "22.x"}}"#),
            ("package-lock.json", r#"{"engines": {"node": ">=26"}}"#),
        ],
        config: &[],
        dockerfile: &["COPY --from=node:22-slim"],
    },
    Case {
        files: &[
            ("package.json", WITH_TESTS),
            ("pnpm-lock.yaml", "lockfileVersion: '6.0'\n"),
        ],
        config: &["pnpm install --frozen-lockfile", "pnpm run test"],
        dockerfile: &[" pnpm@8 "],
    },
    Case {
        files: &[
            (
                "package.json",
                r#"{"packageManager": "yarn@4.9.1+sha224.0"}"#,
            ),
            ("yarn.lock", ""),
        ],
        config: &["yarn install --immutable", "\n# checks:"],
        dockerfile: &["@yarnpkg/cli-dist@4.9.1 "],
    },
    Case {
        files: &[("package.json", "{}"), ("bun.lock", ""), ("a.test.ts", "")],
        config: &["bun install --frozen-lockfile", "tests: bun test"],
        dockerfile: &[" bun@1 "],
    },
    Case {
        files: &[
            (
                "pyproject.toml",
                "project.requires-python = '==3.11.*'\ndependency-groups.qa = ['pytest']",
            ),
            ("uv.lock", "name = \"pytest\"\n"),
            ("tests/test_a.py", ""),
        ],
        config: &[
            "uv sync --frozen --group qa",
            "python3 -m pytest",
            "files.pythonhosted.org",
        ],
        dockerfile: &["uv python install --no-cache 3.11"],
    },
    Case {
        files: &[
            ("pyproject.toml", ""),
            ("poetry.lock", ""),
            ("tests/test_a.py", ""),
        ],
        config: &[
            "poetry install",
            "poetry run python -m unittest discover -s tests",
        ],
        dockerfile: &["/opt/poetry"],
    },
    Case {
        files: &[
            (
                "requirements.txt",
                "--extra-index-url https://pypi.example.com/simple\ndjango\n",
            ),
            ("manage.py", ""),
            ("shop/tests.py", ""),
        ],
        config: &[
            "pip install -r requirements.txt",
            "manage.py test",
            "pypi.example.com",
        ],
        dockerfile: &["python3-venv"],
    },
    Case {
        files: &[
            ("Cargo.toml", ""),
            (
                "Cargo.lock",
                "source = \"registry+https://github.com/rust-lang/crates.io-index\"",
            ),
            ("rust-toolchain.toml", "toolchain.channel = '1.90'"),
        ],
        config: &[
            "cargo fetch",
            "cargo test",
            "egress: [index.crates.io, static.crates.io]",
        ],
        dockerfile: &["rustup toolchain install 1.90 "],
    },
    Case {
        files: &[("go.mod", "go 1.26.1\n"), ("a_test.go", "")],
        config: &["go mod download", "go test ./...", "proxy.golang.org"],
        dockerfile: &["COPY --from=golang:1.26.1 "],
    },
    Case {
        files: &[
            (
                "pom.xml",
                "<repositories>\n<url>https://maven.example.com/a</url></repositories>",
            ),
            ("src/test/A.java", ""),
        ],
        config: &["mvn --batch-mode --offline test", "maven.example.com"],
        dockerfile: &["default-jdk-headless maven"],
    },
    Case {
        files: &[
            ("build.gradle.kts", "jvmToolchain(17)"),
            ("gradlew", ""),
            ("src/test/A.kt", ""),
        ],
        config: &[
            "sh ./gradlew --no-daemon --offline test",
            "plugins.gradle.org",
        ],
        dockerfile: &["COPY --from=eclipse-temurin:17-jdk "],
    },
    Case {
        files: &[
            ("Gemfile", "source 'https://gems.example.com'\n"),
            ("spec/a_spec.rb", ""),
        ],
        config: &["bundle install", "bundle exec rspec", "gems.example.com"],
        dockerfile: &["bundler"],
    },
    Case {
        files: &[
            ("composer.json", r#"{"require": {"ext-intl": "*"}}"#),
            ("phpunit.xml", ""),
        ],
        config: &[
            "composer install",
            "vendor/bin/phpunit",
            "repo.packagist.org",
        ],
        dockerfile: &["php-intl"],
    },
    Case {
        files: &[
            ("A.sln", ""),
            (
                "T/T.csproj",
                "<TargetFramework>net9.0< Microsoft.NET.Test.Sdk",
            ),
        ],
        config: &["dotnet restore A.sln", "dotnet test A.sln", "api.nuget.org"],
        dockerfile: &["dotnet/sdk:9.0 "],
    },
    Case {
        files: &[
            ("apps/web/package.json", WITH_TESTS),
            ("api/go.mod", ""),
            ("api/a_test.go", ""),
        ],
        config: &[
            "(cd api; go mod download)",
            r#"tests-npm: "(cd apps/web; CI=true npm run test)""#,
        ],
        dockerfile: &["golang-go"],
    },
];

#[test]
fn each_kind_of_project_gets_its_setup_check_hosts_and_tools() {
    for case in CASES {
        let (lab, _) = adopt(case.files);
        for part in case.config {
            has(lab.read(CONFIG), part);
        }
        for part in case.dockerfile {
            has(lab.read(DOCKERFILE), part);
        }
        lab.run(&["check"]).ok();
    }
}

#[test]
fn only_the_public_hosts_that_a_lock_file_downloads_from_are_granted() {
    let lock = indoc! {r#"
        "resolved": "https://me:hunter2@npm.example.com:8443/a.tgz",
        "resolved": "http://10.0.0.5/b.tgz",
        "resolved": "http://localhost:4873/c.tgz",
        "url": "https://sponsors.example.com/me"
    "#};
    let (lab, said) = adopt(&[("package.json", WITH_TESTS), ("package-lock.json", lock)]);

    let egress = r#"egress: ["npm.example.com:8443", registry.npmjs.org]"#;
    assert_eq!(lab.read(CONFIG).matches(egress).count(), 3);
    has(&said, "For package-lock.json\n  setup  npm ci\n");
    has(&said, "(package.json has a `test` script)");
    has(&said, "also come from 10.0.0.5");
    has(&said, "also come from localhost");
    lacks(&said, "hunter2");
}

#[test]
fn nothing_is_proposed_for_what_is_broken_beside_the_point_or_declined() {
    let (lab, said) = adopt(&[
        ("package.json", "{"),
        ("examples/a/Cargo.toml", ""),
        ("a b; c/Cargo.toml", ""),
        ("scripts/requirements.txt", "requests\n"),
    ]);
    has(said, "package.json is not valid JSON");
    lacks(lab.read(CONFIG), "setup:");

    let placeholder = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
    let (lab, said) = adopt(&[("package.json", placeholder)]);
    has(said, "none, since no tests were found");
    lacks(lab.read(CONFIG), "\nchecks:");

    let lab = repo_with(&[("Cargo.toml", "")]);
    lab.run(&["init", "--yes", "--plain"]).ok();
    lacks(lab.read(CONFIG), "cargo");
    lacks(lab.read(DOCKERFILE), "rustup");
}

#[test]
fn a_dev_container_in_any_place_is_used_and_its_setup_is_not_repeated() {
    let definition = r#"{"image": "theirs", "postCreateCommand": "npm ci"}"#;
    for path in [
        ".devcontainer.json",
        ".devcontainer/devcontainer.json",
        ".devcontainer/node/devcontainer.json",
    ] {
        let (lab, said) = adopt(&[(path, definition), ("package.json", WITH_TESTS)]);
        has(said, &format!("Agents will work in your {path}."));
        assert_eq!(lab.git(&["ls-files", ".devcontainer*"]), path);
        assert_eq!(lab.read(path), definition);
        lacks(lab.read(CONFIG), "setup:");
        has(lab.read(CONFIG), "npm run test");
    }

    let plain = r#"{"image": "theirs"}"#;
    let (lab, _) = adopt(&[
        (".devcontainer/a/devcontainer.json", plain),
        (".devcontainer/b/devcontainer.json", plain),
        ("package.json", WITH_TESTS),
    ]);
    has(lab.read(CONFIG), "devcontainer: \"a\"");
    has(lab.read(CONFIG), "npm install");
    lab.run(&["check"]).ok();

    let new = Lab::empty();
    new.write(".devcontainer.json", plain);
    new.run(&["init", "--yes"]).ok();
    assert_eq!(
        new.git(&["ls-files", ".devcontainer*"]),
        ".devcontainer.json"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn spec_kit_features_have_their_own_ids_and_one_that_has_run_keeps_its_old_one() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\ntasks: [tasks, specs]");
    let tasks = "# Tasks\n\n#!script\ntouch out\n";
    // This leaves the record that an earlier version would have.
    lab.commit(
        "specs/001-old/tasks.md",
        &format!("---\nid: tasks\n---\n{tasks}"),
    );
    lab.up_once();
    lab.commit("specs/001-old/tasks.md", tasks);
    for feature in ["002-login", "003-search"] {
        lab.commit(&format!("specs/{feature}/tasks.md"), tasks);
        lab.commit(&format!("specs/{feature}/spec.md"), "# What it is\n");
    }
    lab.up_once();

    let ids = ["002-login", "003-search", "tasks"];
    assert_eq!(
        crate::support::array(&lab.json(&["status"])["tasks"]).len(),
        ids.len()
    );
    for id in ids {
        assert_eq!(lab.history(id), ["script request: finished"]);
        lab.expect(id, "review");
    }
    lab.run(&["check"]).ok();
    lab.approve(&["tasks"]);
    lab.expect("tasks", "done");
}
