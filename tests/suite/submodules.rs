//! Tags and submodules, in workspaces, targets and images.

use indoc::{formatdoc, indoc};

use crate::chat::parrot;
use crate::collection::{left_out, retrieve};
use crate::support::repos::{add_lfs_files, add_submodule, expect_work_and_plan_held};
use crate::support::servers::Gitea;
use crate::support::{Lab, engine, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_workspace_has_the_tags_of_trunks_history_and_gets_them_once() {
    let lab = Lab::new();
    lab.sh(indoc! {"
        git tag -a v1.2.0 -m Release
        git tag light
        git tag -a private -m Private $(git commit-tree -p HEAD -m Private HEAD^{tree})
    "});
    let script = indoc! {"
        git describe --abbrev=0 >described
        echo $(git tag) >tags
        stat -c '%i %y' ../.agentlab/store/*/tags/packed-refs >stored
    "};
    let daemon = lab.up();
    for id in ["first", "second"] {
        lab.script(id, "", script);
        lab.wait_for(id, "review");
        assert_eq!(lab.on_branch(id, "described"), "v1.2.0");
        assert_eq!(lab.on_branch(id, "tags"), "light v1.2.0");
        assert_eq!(left_out(&lab, id), Vec::<String>::new());
    }
    assert_eq!(
        lab.on_branch("first", "stored"),
        lab.on_branch("second", "stored")
    );

    let tags = "touch out; git tag mine; git tag -f light; git pack-refs --all";
    lab.script("tags", "", tags);
    lab.wait_for("tags", "review");
    assert_eq!(left_out(&lab, "tags"), ["tag light", "tag mine"]);

    lab.git(&["merge", "--quiet", "--no-edit", "private"]);
    lab.script("merged", "", script);
    lab.wait_for("merged", "review");
    assert_eq!(lab.on_branch("merged", "tags"), "light private v1.2.0");
    drop(daemon);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_tag_that_only_the_remote_has_reaches_the_workspace_and_not_the_operators_tags() {
    let lab = Lab::new();
    lab.script("work", "", "git describe --tags >described");
    lab.with_remote();
    lab.sh("git -C ../hub.git tag v3 main");
    lab.up_once();
    assert_eq!(lab.on_branch("work", "described"), "v3");
    assert_eq!(lab.git(&["tag"]), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn nested_submodules_reach_a_workspace_a_target_and_an_image_with_no_network() {
    let lab = Lab::empty().on_engine();
    let dockerfile = format!("FROM {}\nCOPY lib /built\n", engine::tools_image());
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    lab.write(
        ".devcontainer/devcontainer.json",
        r#"{"build": {"dockerfile": "Dockerfile", "context": "../vendor"}}"#,
    );
    let config = indoc! {"
        agents: {script: {SCRIPTED}}
        checks: {lib: test -f vendor/lib/deep/file}
        PRODUCTION
    "};
    let lab = lab.set_up("", config);
    add_submodule(&lab);
    lab.sh("rm -rf ../lib ../deep");
    lab.plan("go", "cat vendor/lib/file vendor/lib/deep/file >/srv/log");
    lab.approve(&["--trunk"]);
    let script = indoc! {"
        git submodule update --init --recursive
        found=$(cat vendor/lib/file vendor/lib/deep/file /built/file /built/deep/file)
        echo $found $(git -C vendor/lib describe) $(git status --porcelain) >out
    "};
    lab.script("first", "", script);
    lab.script("second", "", script);
    lab.up_once();

    assert_eq!(lab.effects(), "two\ndeep\n");
    for id in ["first", "second"] {
        assert_eq!(lab.on_branch(id, "out"), "two deep two deep v2");
        assert_eq!(lab.changed(id), "out");
        assert_eq!(left_out(&lab, id), Vec::<String>::new());
        let shown = lab.json(&["show", id]);
        assert_eq!(shown["history"][0]["end"]["checks"][0]["passed"], true);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_in_a_submodule_is_on_the_branch_or_is_kept_and_named() {
    let lab = Lab::new();
    add_submodule(&lab);
    lab.approve(&["--trunk"]);
    let edits = indoc! {"
        touch out
        cd vendor/lib
        echo patched >file
        echo new >deep/new
        echo built >lib.o
    "};
    lab.script("edits", "", edits);
    let commits = indoc! {"
        touch out
        echo patched >vendor/lib/file
        git -C vendor/lib commit -qam Patch
        git add -A && git commit -qm 'Use the patch'
    "};
    lab.script("commits", "", commits);
    lab.script("moves", "", "git -C vendor/lib checkout -q v1");
    let newer = "1".repeat(40);
    let stages = format!("git update-index --cacheinfo 160000,{newer},vendor/lib");
    lab.script("stages", "", &stages);
    let tampers = indoc! {"
        touch out
        for pack in ../.agentlab/store/*/history/*.idx; do rm -f $pack; echo spoilt >$pack; done
    "};
    lab.script("tampers", "", tampers);
    lab.script("then", "priority: low", "cat vendor/lib/file >out");
    lab.up_once();

    assert_eq!(
        left_out(&lab, "edits"),
        [
            "submodule_file vendor/lib/deep/new",
            "submodule_file vendor/lib/file",
            "ignored vendor/lib/lib.o"
        ]
    );
    assert_eq!(retrieve(&lab, "edits", "submodule_file"), "new");
    assert_eq!(lab.changed("edits"), "out");

    assert_eq!(left_out(&lab, "commits"), ["submodule_commits vendor/lib"]);
    assert_eq!(lab.changed("commits"), "out");

    assert_eq!(left_out(&lab, "moves"), Vec::<String>::new());
    assert_eq!(
        lab.git(&["rev-parse", "agent/script/moves:vendor/lib"]),
        lab.sh("git -C ../lib rev-parse 'v1^{commit}'")
    );
    assert_eq!(
        lab.git(&["rev-parse", "agent/script/stages:vendor/lib"]),
        newer
    );
    assert_eq!(lab.on_branch("then", "out"), "two");
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_the_setup_does_in_a_submodule_is_not_work_and_its_lfs_files_have_content() {
    let setup = "cd vendor/lib; echo set up >file; git commit -qam Patch; touch made";
    let image = engine::tools_image();
    let config = formatdoc! {"
        workspace: {{image: {image}, setup: '{setup}'}}
        agents: {{script: {{SCRIPTED}}}}
    "};
    let lab = Lab::empty().on_engine().set_up("", &config);
    add_submodule(&lab);
    add_lfs_files(&lab, "vendor/lib");
    lab.sh("git commit -qam 'Move lib'");
    lab.approve(&["--trunk"]);
    lab.script("work", "", "cat vendor/lib/file vendor/lib/model.bin >out");
    lab.up_once();
    assert_eq!(lab.on_branch("work", "out"), "set up\nweights");
    assert_eq!(lab.changed("work"), "out");
    assert_eq!(left_out(&lab, "work"), Vec::<String>::new());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_chat_has_tags_and_submodules_and_does_not_take_them_for_its_own_work() {
    let model = parrot();
    let lab = Lab::calling(&model, "agents: {script: {SCRIPTED}}");
    add_submodule(&lab);
    lab.approve(&["--trunk"]);
    lab.git(&["tag", "v9"]);
    let block = "echo $(git tag) $(cat vendor/lib/deep/file) $(ls ../kept) end";
    let say = format!("say:```sh|{block}|```\ny\n");
    has(lab.type_in(&["chat"], &say).ok(), "v9 deep end");
    lab.commit("more", "more\n");
    has(lab.type_in(&["chat"], &say).ok(), "v9 deep end");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_submodule_is_fetched_with_the_hosts_credentials_and_only_from_its_approved_url() {
    let gitea = Gitea::start();
    let lab = Lab::new();
    let url = format!("{}/ops/control.git", gitea.url);
    lab.sh(&formatdoc! {"
        git clone -q . ../lib
        cd ../lib
        echo private >file
        git add file
        git -c user.name=Author -c user.email=author@example.com commit -qm File
        git push -q {with_password} HEAD:main
        cd ../lab
        git remote add origin {gitea}/ops/other.git
        git config --file .gitmodules submodule.lib.path lib
        git config --file .gitmodules submodule.lib.url ../control.git
        git update-index --add --cacheinfo 160000,$(git -C ../lib rev-parse HEAD),lib
        mkdir lib
        git add .gitmodules
        git commit -qm 'Add lib'
        ",
        with_password = gitea.git_url(),
        gitea = gitea.url,
    });
    lab.plan("go", "cat lib/file >/srv/log");
    lab.approve(&["--trunk"]);
    // With this URL, the fetch would need no password.
    lab.sh(indoc! {"
        git config --global protocol.file.allow always
        git config --file .gitmodules submodule.lib.url $PWD/../lib
        git commit -qm 'Another URL' .gitmodules
    "});
    lab.script("work", "", "cat lib/file lib/.git/config >out");

    let daemon = lab.up();
    let cause = format!("lib is a submodule that cannot be fetched from {url}");
    daemon.wait_for_log(&format!("script: {cause}"));
    has(expect_work_and_plan_held(&lab), &cause);
    daemon.interrupt();
    daemon.wait_for_any_exit();

    gitea.store_password(&lab);
    lab.git(&["config", "--global", "credential.helper", "store"]);
    lab.up_once();
    assert_eq!(lab.effects(), "private\n");
    has(lab.on_branch("work", "out"), "private");
    lacks(lab.on_branch("work", "out"), "made-up-password");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_moved_submodule_cannot_bring_a_new_url_of_its_own() {
    let lab = Lab::new();
    add_submodule(&lab);
    lab.approve(&["--trunk"]);
    lab.sh(indoc! {"
        git config --global protocol.file.allow always
        cd vendor/lib
        git submodule -q add $PWD/../../../deep extra
        git commit -qm Extra
        cd ../..
        git commit -qam 'Move lib'
    "});
    lab.script("work", "", "cat vendor/lib/extra/file >out");
    let _daemon = lab.up();
    lab.wait_for("work", "waiting");
    has(
        lab.expect("work", "waiting"),
        "vendor/lib/extra is a submodule with no URL in an approved .gitmodules",
    );

    lab.approve(&["--trunk"]);
    lab.wait_for("work", "review");
    assert_eq!(lab.on_branch("work", "out"), "deep");
}

#[test]
fn a_submodule_needs_an_approved_url_that_is_a_plain_one() {
    let lab = Lab::offline();
    lab.run(&["task", "Work"]).ok();
    add_submodule(&lab);
    has(
        lab.expect("work", "waiting"),
        "vendor/lib is a submodule with no URL in an approved .gitmodules",
    );
    lab.approve(&["--trunk"]);
    lab.expect("work", "queued");

    for url in ["ext::true", "-oOption"] {
        let key = "submodule.vendor/lib.url";
        lab.git(&["config", "--file", ".gitmodules", "--", key, url]);
        lab.git(&["commit", "--quiet", "--all", "--message", "Another URL"]);
        lab.approve(&["--trunk"]);
        has(lab.expect("work", "waiting"), "is not a plain one");
    }
}
