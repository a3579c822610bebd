//! Random habits of operators and agents are played against the real program, and the README's six
//! guarantees are checked after each step.
//!
//! `./bootstrap.sh habits` makes it long. The seed fixes what is done, and in which order.

mod agents;
mod guarantees;
mod operator;
mod world;

use self::operator::Habit;
use self::world::World;

/// Every habit comes once before any comes again, so the short run has each of them.
#[expect(
    clippy::print_stdout,
    reason = "the seed and the steps are how a failure is tried again"
)]
fn play(has_remote: bool) {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|value| value.parse::<u64>().unwrap())
    };
    let habits = Habit::all(has_remote);
    let steps = setting("HABIT_STEPS").unwrap_or(habits.len() as u64);
    let seed = setting("HABIT_SEED").unwrap_or(1);
    println!("{steps} steps, with the seed {seed}");
    let mut world = World::new(seed, has_remote);
    let mut remaining = Vec::new();
    for step in 1..=steps {
        if remaining.is_empty() {
            remaining.clone_from(&habits);
            world.random.shuffle(&mut remaining);
        }
        let habit = remaining.pop().unwrap();
        println!("step {step}: {habit:?}");
        habit.play(&mut world);
        world.lab.up_once();
        guarantees::check(&mut world);
    }
    guarantees::check_that_all_was_exercised(&world);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_guarantees_hold_on_one_machine() {
    play(false);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_guarantees_hold_with_a_remote() {
    play(true);
}
