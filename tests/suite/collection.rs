//! What an agent made is on its branch, or is kept and named where the reviewer looks.

mod sparse_checkout;

use indoc::{formatdoc, indoc};
use serde_json::Value;

use crate::support::client::Client;
use crate::support::lab::{plan, text};
use crate::support::{Lab, array, engine, has, lacks};

/// Each thing that `show` says was left out, as "kind name".
pub fn left_out(lab: &Lab, id: &str) -> Vec<String> {
    items(lab, id)
        .iter()
        .map(|item| format!("{} {}", text(&item["kind"]), text(&item["name"])))
        .collect()
}

fn items(lab: &Lab, id: &str) -> Vec<Value> {
    array(&lab.json(&["show", id])["left_out"])
        .iter()
        .flat_map(|run| array(&run["items"]).to_vec())
        .collect()
}

/// Runs the command that `show` gives for retrieving the first item of this kind.
pub fn retrieve(lab: &Lab, id: &str, kind: &str) -> String {
    let item = items(lab, id)
        .into_iter()
        .find(|item| item["kind"] == kind)
        .unwrap();
    lab.sh(text(&item["command"]))
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_that_ends_on_another_branch_loses_nothing() {
    let lab = Lab::new();
    lab.commit("shared", "old\n");
    let commit = "echo work >out; git add -A; git commit -qm Work";
    let cases = [
        ("on-main", "git checkout -q main", "out"),
        ("in-the-past", "git checkout -q main~", "out"),
        (
            "bisecting",
            "git bisect start HEAD main~2 >/dev/null",
            "out",
        ),
        (
            "edits-on-main",
            "git checkout -q main; echo more >more",
            "more\nout",
        ),
        (
            "forks",
            indoc! {"
                git checkout -qb other main
                touch more
                git add -A
                git commit -qm More
            "},
            "more\nout",
        ),
        ("renames", "git branch -m mine; touch more", "more\nout"),
    ];
    for (id, script, _) in cases {
        lab.script(id, "", &format!("{commit}; {script}"));
    }
    lab.script(
        "conflicts",
        "",
        &format!("{commit}; git checkout -q main; echo otherwise >out"),
    );
    lab.script(
        "orphans",
        "",
        &format!("{commit}; git switch -q --orphan pages; echo page >page"),
    );
    let revised = "if [ ! -e out ]; then echo work >out; else git checkout -q main; MORE; fi";
    lab.script("compares", "", &revised.replace("MORE", "true"));
    lab.script(
        "resets",
        "",
        &revised.replace("MORE", "git checkout -qB agent/script/resets"),
    );
    lab.script("revises", "", &revised.replace("MORE", "touch more"));
    lab.up_once();
    for id in ["compares", "resets", "revises"] {
        lab.run(&["revise", id, "# Compare it with main"]).ok();
    }
    lab.up_once();

    for (id, _, changed) in cases {
        has(lab.expect(id, "review"), "ready");
        assert_eq!(lab.changed(id), changed, "{id}");
    }
    for (id, branch, line) in [
        ("conflicts", "main", "+otherwise"),
        ("orphans", "pages", "+page"),
    ] {
        has(
            lab.expect(id, "review"),
            "not all that it made is on the branch",
        );
        assert_eq!(lab.changed(id), "out");
        assert_eq!(lab.on_branch(id, "out"), "work");
        assert_eq!(left_out(&lab, id), [format!("commits {branch}")]);
        has(retrieve(&lab, id, "commits"), line);
    }
    assert_eq!(lab.history("compares").len(), 2);
    assert_eq!(lab.changed("compares"), "out");
    assert_eq!(lab.changed("resets"), "out");
    assert_eq!(lab.changed("revises"), "more\nout");
}

#[test]
#[ignore = "needs a Docker engine"]
fn plans_handoffs_and_edits_that_git_was_told_to_overlook_reach_the_branch() {
    let sets_flags = ", setup: 'git update-index --assume-unchanged assumed deleted; \
                      git update-index --skip-worktree skipped'";
    for setup in ["", ", setup: 'touch installed'", sets_flags] {
        let config = formatdoc! {"
            workspace: {{image: {image}{setup}}}
            agents: {{script: {{SCRIPTED}}}}
            PRODUCTION
            ",
            image = engine::tools_image(),
        };
        let lab = Lab::empty().on_engine().set_up("", &config);
        for path in ["assumed", "skipped", "deleted", "far/file", "tracked.env"] {
            lab.commit(path, "old\n");
        }
        lab.commit(".gitignore", "plans/\nhandoffs/\n*.env\n");
        let documents = formatdoc! {"
            mkdir -p plans handoffs
            echo Mine >handoffs/plans.md
            echo KEY=1 >plans/prod.env
            cat >plans/p.md <<'END'
            {plan}END
            ",
            plan = plan("true"),
        };
        lab.script("plans", "", &documents);
        // The edit keeps the size and the second that git has recorded, and the run ends later.
        let hides = indoc! {"
            second=$(date +%s)
            while [ $(date +%s) = $second ]; do :; done
            sleep 0.05
            touch assumed skipped
            git update-index --refresh
            git update-index --assume-unchanged assumed deleted
            git update-index --skip-worktree skipped
            echo new | tee assumed >skipped
            rm deleted
            sleep 1
            git update-index --force-write-index --refresh
        "};
        lab.script("hides", "", hides);
        lab.script("sparse", "", "git sparse-checkout set tasks; touch out");
        lab.script("unindexed", "", "rm .git/index; touch out");
        lab.up_once();

        assert_eq!(lab.changed("plans"), "plans/p.md");
        assert_eq!(lab.on_branch("plans", "handoffs/plans.md"), "Mine");
        assert_eq!(left_out(&lab, "plans"), ["ignored plans/prod.env"]);
        assert_eq!(lab.changed("hides"), "assumed\ndeleted\nskipped");
        assert_eq!(lab.on_branch("hides", "skipped"), "new");
        assert_eq!(lab.changed("sparse"), "out");
        assert_eq!(lab.changed("unindexed"), "out");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_the_branch_cannot_hold_is_named_with_a_command_that_gets_it() {
    let lab = Lab::new();
    lab.commit("lib/file", "old\n");
    lab.commit(".gitignore", "*.out\nbuild/\n__pycache__/\ntarget/\n");
    let ignores = indoc! {"
        touch out
        echo report >report.out
        mkdir -p build/deep lib/__pycache__ target
        echo built >build/deep/app
        touch lib/__pycache__/a.pyc target/CACHEDIR.TAG
        echo notes >>.git/info/exclude
        echo noted >notes
    "};
    lab.script("ignores", "", &format!("mkdir -p .git/info; {ignores}"));
    lab.script(
        "caches",
        "",
        "touch out; mkdir __pycache__; touch __pycache__/a.pyc",
    );
    let nests = indoc! {"
        touch out
        git init -q empty
        echo fresh >empty/file
        git init -q full
        cd full
        echo inner >file
        git add -A
        git -c user.name=a -c user.email=a@b commit -qm Inner
    "};
    lab.script("nests", "", nests);
    let stashes = "[ -e out ] || { echo '<b>aside' >aside; git stash -qu; }; echo work >>out";
    lab.script("stashes", "", stashes);
    lab.script(
        "links",
        "",
        indoc! {"
            touch out
            cd $AGENTLAB_OUTPUT
            echo linked >/tmp/made
            ln -s /tmp/made link
            mkfifo pipe
            touch plain
        "},
    );
    lab.script(
        "relinks",
        "",
        indoc! {"
            touch out
            rmdir $AGENTLAB_OUTPUT
            ln -s /etc/apt $AGENTLAB_OUTPUT
        "},
    );
    lab.up_once();
    lab.run(&["revise", "stashes", "# More"]).ok();
    lab.up_once();

    assert_eq!(
        left_out(&lab, "ignores"),
        [
            "ignored build/",
            "ignored notes",
            "ignored report.out",
            "cache lib/__pycache__/",
            "cache target/"
        ]
    );
    retrieve(&lab, "ignores", "ignored");
    assert_eq!(lab.sh("tar -xOf kept.tar ./deep/app"), "built");
    assert_eq!(
        lab.exec("script", "ls -A /workspace/kept/ignores-*").ok(),
        "build\nnotes\nreport.out"
    );
    has(
        lab.run(&["review", "caches"]).ok(),
        "__pycache__/: a tool's cache, ignored by git; not kept",
    );
    lacks(lab.exec("script", "ls /workspace/kept").ok(), "caches");

    assert_eq!(lab.changed("nests"), "out");
    assert_eq!(
        left_out(&lab, "nests"),
        ["nested_repo empty", "nested_repo full"]
    );
    retrieve(&lab, "nests", "nested_repo");
    assert_eq!(lab.sh("tar -xOf kept.tar ./file"), "fresh");

    assert_eq!(
        left_out(&lab, "links"),
        [
            "output_link link -> /tmp/made",
            "special_file $AGENTLAB_OUTPUT/pipe"
        ]
    );
    assert_eq!(
        lab.json(&["review", "links"])["output"],
        serde_json::json!(["plain"])
    );
    retrieve(&lab, "links", "output_link");
    assert_eq!(lab.sh("tar -xOf kept.tar agentlab-output/link"), "linked");
    assert_eq!(left_out(&lab, "relinks"), ["output_link . -> /etc/apt"]);
    assert_eq!(
        lab.json(&["review", "relinks"])["output"],
        serde_json::json!([])
    );

    // The stash is the first run's, and the work under review is the second's.
    assert_eq!(lab.on_branch("stashes", "out"), "work\nwork");
    has(retrieve(&lab, "stashes", "stash"), "+<b>aside");
    assert_eq!(
        lab.json(&["review", "stashes"])["left_out"],
        lab.json(&["show", "stashes"])["left_out"]
    );
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    for shown in [
        lab.run(&["review", "stashes"]).ok(),
        lab.run(&["show", "stashes"]).ok(),
        client.send("GET", "/review?task=stashes", "").body,
        client.send("GET", "/tasks/stashes", "").body,
    ] {
        has(&shown, "stash@{0}: a stash");
        has(
            &shown,
            "agentlab attach script -- git -C /workspace/kept/stashes-",
        );
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn files_in_a_submodule_or_another_worktree_and_new_tags_are_kept_and_named() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nomit: [vendor/lib]");
    lab.commit(".gitignore", "*.out\nnode_modules/\n");
    lab.sh(&formatdoc! {"
        mkdir -p vendor/lib
        git update-index --add --cacheinfo 160000,{commit},vendor/lib
        git commit -qm Submodule
        ",
        commit = "1".repeat(40),
    });
    lab.script("patches", "", "touch out; echo patched >vendor/lib/fix.c");
    lab.script("plain", "", "ls -A vendor/lib >out");
    lab.script("tags", "", "touch out; git tag -a v1 -m 'Release notes'");
    let builds = indoc! {"
        touch out
        git worktree add -q --detach /tmp/other
        cd /tmp/other
        echo report >report.out
        mkdir node_modules
        touch node_modules/a
    "};
    lab.script("builds", "", builds);
    lab.up_once();

    assert_eq!(
        left_out(&lab, "patches"),
        ["submodule_file vendor/lib/fix.c"]
    );
    assert_eq!(retrieve(&lab, "patches", "submodule_file"), "patched");
    has(
        lab.expect("patches", "review"),
        "not all that it made is on the branch",
    );
    assert_eq!(left_out(&lab, "plain"), Vec::<String>::new());
    assert_eq!(lab.on_branch("plain", "out"), "");
    assert_eq!(left_out(&lab, "tags"), ["tag v1"]);
    has(retrieve(&lab, "tags", "tag"), "Release notes");
    assert_eq!(
        left_out(&lab, "builds"),
        ["worktree_file /tmp/other/report.out"]
    );
    assert_eq!(retrieve(&lab, "builds", "worktree_file"), "report");
}

#[test]
#[ignore = "needs a Docker engine"]
fn collection_stays_out_of_ignored_caches_and_only_those() {
    let lab = Lab::new();
    lab.commit("old/node_modules/tracked", "old\n");
    lab.commit(
        ".gitignore",
        "node_modules/\n!wanted/node_modules/\n*.out\n",
    );
    // Collection removes each named pipe that it sees, so a pipe that survives was not visited. The
    // clone is kept because the run made nothing else.
    let installs = indoc! {"
        mkdir -p 'a[1]/node_modules/b'
        cd 'a[1]/node_modules/b'
        touch file
        mkfifo pipe
    "};
    lab.script("installs", "", installs);
    let mixes = indoc! {"
        mkdir -p wanted/node_modules
        echo new | tee wanted/node_modules/file >old/node_modules/tracked
        touch old/node_modules/patch
        chmod 0 wanted/node_modules old/node_modules
    "};
    lab.script("mixes", "", mixes);
    lab.up_once();

    assert_eq!(left_out(&lab, "installs"), ["cache a[1]/node_modules/"]);
    has(
        lab.exec("script", "find /workspace/kept -type p").ok(),
        "node_modules/b/pipe",
    );
    assert_eq!(
        lab.changed("mixes"),
        "old/node_modules/tracked\nwanted/node_modules/file"
    );
    assert_eq!(left_out(&lab, "mixes"), ["ignored old/node_modules/patch"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_file_is_called_refused_only_if_git_refused_it() {
    let lab = Lab::new();
    lab.commit(
        ".gitattributes",
        "*.ps1 text working-tree-encoding=UTF-16LE-BOM\n",
    );
    lab.script(
        "writes",
        "",
        "for n in $(seq 100 299); do echo no >$n.ps1; done; touch 250.txt out",
    );
    lab.up_once();
    has(left_out(&lab, "writes").join("\n"), "refused_file 100.ps1");
    has(left_out(&lab, "writes").join("\n"), "untried_file 2");
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_was_kept_just_before_the_daemon_died_is_still_named() {
    let lab = Lab::new();
    lab.script(
        "stashes",
        "",
        "[ -e out ] || { touch aside; git stash -qu; }; echo work >>out",
    );
    assert_eq!(lab.up_until_crash("after wipe#1").code, None);
    lab.up_once();
    has(
        lab.run(&["review", "stashes"]).ok(),
        "from run 1, kept in /workspace/kept/stashes-",
    );
    retrieve(&lab, "stashes", "unlisted");
    has(lab.sh("tar -tf kept.tar"), ".git/refs/stash");
}

#[test]
#[ignore = "needs a Docker engine"]
fn files_are_stored_as_their_attributes_say_and_a_checkout_stays_clean() {
    let lab = Lab::new();
    lab.commit(
        ".gitattributes",
        indoc! {"
            *.bat text eol=crlf
            *.sh text eol=lf
            *.ps1 text working-tree-encoding=UTF-16LE-BOM
        "},
    );
    let writes = indoc! {r"
        printf 'a\r\n' | tee run.bat >run.sh
        printf '\377\376h\0i\0\n\0' >good.ps1
        echo no >bad.ps1
        printf 'b\r\n' >raw.sh
        touch -d yesterday raw.sh
        echo '* -text' >.git/info/attributes
        git add raw.sh
        git commit -qm Raw
    "};
    lab.script("writes", "", writes);
    lab.up_once();
    for (path, stored) in [
        ("run.bat", "a\n"),
        ("run.sh", "a\n"),
        ("raw.sh", "b\n"),
        ("good.ps1", "hi\n"),
    ] {
        let blob = lab.sh(&format!("printf '{stored}' | git hash-object --stdin"));
        assert_eq!(
            lab.git(&["rev-parse", &format!("agent/script/writes:{path}")]),
            blob,
            "{path}"
        );
    }
    assert_eq!(left_out(&lab, "writes"), ["refused_file bad.ps1"]);
    assert_eq!(retrieve(&lab, "writes", "refused_file"), "no");
    lab.approve(&["writes"]);
    assert_eq!(lab.sh("touch *.bat *.sh *.ps1; git status --porcelain"), "");

    // This file is older than the rule for it, so git takes every checkout of it for changed.
    lab.commit("old.txt", "old\r\n");
    lab.commit(
        ".gitattributes",
        &(lab.read(".gitattributes") + "*.txt text\n"),
    );
    for id in ["first", "second"] {
        lab.script(
            id,
            "",
            r"touch old.txt; grep -c $(printf '\r') run.bat >out",
        );
    }
    lacks(lab.up_once(), "the clone held changes");
    for id in ["first", "second"] {
        assert_eq!(lab.changed(id), "out");
        assert_eq!(lab.on_branch(id, "out"), "1");
    }
}
