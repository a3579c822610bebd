use super::trial::{self, Trial, TrialOutcome};
use super::trunk_history::TrunkHistory;
use crate::gate::Chain;
use crate::git::test_repo::{SAMPLE_CHANGES, TestRepo};
use crate::git::{Merge, Repo};
use crate::model::names::Sha;

/// Commits a root of trust on the current branch, and returns its chain.
fn commit_root(test_repo: &TestRepo) -> Chain {
    Chain::new(&test_repo.open(), test_repo.commit_root()).unwrap()
}

fn run_trial(
    repo: &Repo,
    chain: &Chain,
    trunk: Sha,
    head: Sha,
    base: Sha,
    previous: Option<Trial>,
) -> TrialOutcome {
    let mut chain = chain.clone();
    chain.advance(repo, trunk).unwrap();
    let mut history = TrunkHistory::new(repo, &chain, trunk);
    trial::run(&mut history, head, base, previous).unwrap()
}

#[test]
fn a_trial_agrees_with_a_whole_merge_for_any_two_changes() {
    let test_repo = TestRepo::with_sample_branches();
    // Trunk does not descend from this root, so ancestry is answered without the chain.
    test_repo.run("git switch -q --orphan elsewhere");
    let chain = commit_root(&test_repo);
    let repo = test_repo.open();
    let base = test_repo.resolve("main");
    for (ours, our_change) in SAMPLE_CHANGES.iter().enumerate() {
        for (theirs, their_change) in SAMPLE_CHANGES.iter().enumerate() {
            let pair = format!("`{our_change}` with `{their_change}`");
            let trunk = repo.branch(&format!("b{ours}")).unwrap();
            let head = repo.branch(&format!("b{theirs}")).unwrap();
            let merge = repo.merge(trunk, head).unwrap();
            let is_landed = merge == Merge::Tree(repo.tree_of(trunk).unwrap());
            match run_trial(&repo, &chain, trunk, head, base, None) {
                TrialOutcome::Landed(commit) => {
                    assert!(is_landed, "{pair}");
                    assert_eq!(commit, trunk, "{pair}");
                }
                TrialOutcome::NotLanded(trial) => {
                    assert!(!is_landed, "{pair}");
                    let conflicts = match merge {
                        Merge::Conflicts(paths) => paths,
                        Merge::Tree(_) => Vec::new(),
                    };
                    assert_eq!(trial.conflicts, conflicts, "{pair}");
                }
                TrialOutcome::Unrelated => panic!("{pair} share a commit"),
            }
        }
    }
}

#[test]
fn work_lands_at_the_first_commit_that_holds_it_however_it_came() {
    // Each script runs on trunk, and tags the commit at which the branch `work` lands.
    let scripts = [
        "git merge -q --no-edit work; git tag landed",
        "git merge -q --squash work; save; git tag landed",
        "git cherry-pick work~1; save; git cherry-pick work; git tag landed",
        "git merge -q --no-edit work~1; git cherry-pick work; git tag landed",
        "git merge -q --squash work; save; git tag landed; git revert --no-edit HEAD",
        "git cherry-pick work~1; git mv a b; save; git cherry-pick work; git tag landed",
        "git switch -qc side; git merge -q --no-edit work; git switch -q main; touch y; save
         git merge -q --no-edit side; git tag landed",
    ];
    for script in scripts {
        let test_repo = TestRepo::empty();
        test_repo.run("seq 40 >a");
        let chain = commit_root(&test_repo);
        test_repo.run(&format!(
            "git switch -qc work; echo done >handoff; save; echo more >>a; save
             git switch -q main; sed -i 1d a; save
             {script}
             for n in $(seq 20); do echo $n >later; save; done"
        ));
        let repo = test_repo.open();
        let base = chain.root().commit;
        let head = test_repo.resolve("work");
        let trunk = test_repo.resolve("main");
        let landed = test_repo.resolve("landed");

        // A new process sees all of trunk at once.
        let outcome = run_trial(&repo, &chain, trunk, head, base, None);
        assert!(
            matches!(outcome, TrialOutcome::Landed(commit) if commit == landed),
            "{script}"
        );

        // The daemon sees it one commit at a time.
        let mut previous = None;
        for commit in repo.main_line(landed, base).unwrap() {
            match run_trial(&repo, &chain, commit, head, base, previous.take()) {
                TrialOutcome::Landed(found) => assert_eq!(found, landed, "{script}"),
                TrialOutcome::NotLanded(trial) => previous = Some(trial),
                TrialOutcome::Unrelated => panic!("they share the root"),
            }
        }
        assert!(previous.is_none(), "{script}");
    }
}

#[test]
fn conflicts_follow_trunk_as_it_moves_and_is_reset() {
    let test_repo = TestRepo::empty();
    test_repo.run("seq 40 >a");
    let chain = commit_root(&test_repo);
    test_repo.run("git switch -qc work; echo ours >>a; save; git switch -q main");
    let head = test_repo.resolve("work");
    let steps: [(&str, &[&str]); 6] = [
        ("touch other; save", &[]),
        ("echo theirs >>a; save", &["a"]),
        ("git reset -q --hard HEAD~1", &[]),
        ("git mv a b; save", &[]),
        ("echo theirs >>b; save", &["a", "b"]),
        ("git revert --no-edit HEAD", &[]),
    ];
    let mut previous = None;
    for (script, conflicts) in steps {
        test_repo.run(script);
        let trunk = test_repo.resolve("main");
        let base = chain.root().commit;
        let outcome = run_trial(&test_repo.open(), &chain, trunk, head, base, previous);
        let TrialOutcome::NotLanded(trial) = outcome else {
            panic!("`{script}` does not land the work");
        };
        assert_eq!(trial.conflicts, conflicts, "{script}");
        previous = Some(trial);
    }
}
