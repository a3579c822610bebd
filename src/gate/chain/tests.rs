use super::*;
use crate::gate::signature::BadSignature;
use crate::git::test_repo::TestRepo;

#[test]
fn one_forged_signature_among_many_is_rejected_with_all_that_follows_it() {
    let test_repo = TestRepo::empty();
    let root = test_repo.commit_root();
    // There are enough for the signatures to be checked on several threads.
    test_repo.run(
        r#"head=$(git rev-parse HEAD); tree=$(git write-tree)
           for n in $(seq 120); do
             trailers=$(printf 'Approves-Since: %s\nApproves-Tree: %s' $head $tree)
             head=$(git -c gpg.format=ssh commit-tree -S.git/key -p $head -m Approve -m "$trailers" $tree)
             if [ $n = 110 ]; then
               head=$(git cat-file commit $head | sed 's/^Approve$/Forged/' | git hash-object -w -t commit --stdin)
             fi
           done
           git reset -q $head"#,
    );
    let repo = test_repo.open();
    let mut chain = Chain::new(&repo, root).unwrap();

    assert!(chain.advance(&repo, test_repo.resolve("HEAD")).unwrap());

    assert_eq!(chain.current().commit, test_repo.resolve("HEAD~11"));
    assert_eq!(chain.rejections.len(), 11);
    assert!(matches!(
        chain.rejections[0].reason,
        RejectionReason::BadSignature(BadSignature::Mismatch)
    ));
    assert!(matches!(
        chain.rejections[1].reason,
        RejectionReason::UnknownPrevious
    ));
}

#[test]
fn history_has_what_came_before_the_root_and_no_unmerged_branch() {
    let test_repo = TestRepo::empty();
    test_repo.run("touch a; save; git tag before; git branch old");
    let root = test_repo.commit_root();
    test_repo.run(
        "touch b; save; git tag after
         git switch -qc new; touch c; save; touch d; save
         git switch -q old; touch e; save",
    );
    let repo = test_repo.open();
    let mut answers = [
        ("new", false),
        ("new~1", false),
        ("after", true),
        ("old", false),
        ("before", true),
    ];
    // The first questions are answered in another way than those after the history has been read.
    for _ in 0..2 {
        let mut chain = Chain::new(&repo, root).unwrap();
        chain.advance(&repo, test_repo.resolve("main")).unwrap();
        assert!(!chain.is_in_history(&repo, Sha([1; 20])).unwrap());
        for (revision, expected) in answers {
            let answer = chain.is_in_history(&repo, test_repo.resolve(revision));
            assert_eq!(answer.unwrap(), expected, "{revision}");
        }
        answers.reverse();
    }
}
