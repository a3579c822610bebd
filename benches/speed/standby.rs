//! How soon a standby goes on from a daemon that has died.

use std::time::Duration;

use crate::goals::Goals;
use crate::measure::timed;
use crate::support::Lab;

const LEASE: Duration = Duration::from_secs(8);
const ROUNDS: u32 = 5;

/// From the kill until the standby's loop has begun. The kills fall at different points of a renewal.
pub fn takeover(goals: &mut Goals) {
    let first = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}}}\nremote: {{lease: {}s}}",
        LEASE.as_secs()
    ));
    let second = first.laptop(&first.with_remote()).on_engine();
    let mut owner = first.stand_by();
    owner.wait_for_log("watching main");
    let mut slowest = Duration::ZERO;
    for (round, lab) in (0..ROUNDS).zip([&second, &first].into_iter().cycle()) {
        let standby = lab.stand_by();
        standby.wait_for_log("standing by");
        std::thread::sleep(LEASE / 2 + LEASE / 3 * round / ROUNDS);
        owner.kill();
        slowest = slowest.max(timed(|| standby.wait_for_log("watching main")));
        owner = standby;
    }
    println!("the slowest takeover: {slowest:.1?}; the lease: {LEASE:?}");
    goals.at_most(
        "takeover, to the lease",
        slowest.div_duration_f64(LEASE),
        2.0,
        "x",
    );
}
