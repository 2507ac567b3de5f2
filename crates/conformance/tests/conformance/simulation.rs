use macp_conformance::simulation::{Bug, Simulation, total};

fn simulation(seed: u64, planted: Option<Bug>) -> Simulation {
    Simulation { seed, steps: 600, planted }
}

#[test]
fn nothing_is_lost_or_wrongly_permitted_and_all_that_is_due_happens() {
    let census = total((0..16).map(|seed| simulation(seed, None).run().unwrap()));
    // Otherwise the model would hold only because nothing happened.
    for what in [
        "appends that failed",
        "appends that succeeded, and reported failure",
        "reads that failed",
        "callers dropped",
        "restarts",
        "duplicates",
        "subscribers",
        "sessions expired",
        "redemptions",
        "overrides",
        "Commitments approved",
        "payments",
        "payments under a later version",
        "payments over the budget",
        "payments halted",
        "shared commits",
        "clocks skewed",
        "news lost",
        "histories discarded",
        "waiters woken",
        "notices",
        "notices repeated",
        "checkpoints",
        "tools run",
        "orders shipped with approval",
    ] {
        assert!(census.get(what).is_some_and(|count| *count >= 5), "too few {what}: {census:#?}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    // Chance that no seed governs, such as the order in which tasks wake, shows only in some runs.
    let run = || [1, 4, 6, 9].map(|seed| simulation(seed, None).run().unwrap());
    let first = run();
    assert_eq!(first, run());
    assert_ne!(first[0], first[1]);
}

#[test]
fn each_planted_bug_is_found_and_its_seed_is_named() {
    for (bug, finding) in [
        (Bug::LosesAppends, "is lost"),
        (Bug::SplitsAppends, "with 0 decisions redeemed"),
        (Bug::IgnoresAssertions, "after its policy was replaced"),
        (Bug::IgnoresAssertions, "during Some((\"halt:"),
        (Bug::HidesSharing, "is stale"),
        (Bug::SkipsTallies, "the budget is overspent"),
        (Bug::LosesDeadlines, "a deadline had passed"),
        (Bug::SkipsInFeed, "the notices of"),
        (Bug::TrustsOwnClock, "after it had expired"),
        (Bug::NeverSweeps, "never woken"),
        (Bug::RepeatsCalls, "was shipped"),
    ] {
        let failures =
            (0..64).filter_map(|seed| Some((seed, simulation(seed, Some(bug)).run().err()?)));
        let found = failures
            .map(|(seed, error)| (seed, format!("{error:#}")))
            .find(|(_, message)| message.contains(finding));
        let (seed, message) = found.unwrap_or_else(|| panic!("{bug:?} was not found"));
        assert!(message.contains(&format!("--from {seed} ")), "{message}");
    }
}
