use macp_policy::gate::{Consequence, HaltRight, Halts};
use macp_types::gate::{DecisionEvent, HaltRequest};

use crate::case::{Case, PENDING, as_caller, deed};

#[test]
fn those_who_halt_their_own_tenants_leave_room_for_managers() {
    let mut halts = Halts::default();
    let mut place = |number: usize, right| {
        let mut request = HaltRequest::new(number.to_string());
        request.target.tenant_ref = Some("n".into());
        let checked = as_caller("a", |caller| halts.check_placing(&request, caller, right, deed()));
        let (halt, _) = checked.ok()?;
        halts.place(halt.clone());
        Some(halt.halt_id)
    };
    let last_own = (0..600).map_while(|number| place(number, HaltRight::OwnTenants)).last();
    let last = (600..1200).map_while(|number| place(number, HaltRight::All)).last();
    assert_eq!((last_own.as_deref(), last.as_deref()), (Some("halt:500"), Some("halt:1000")));
}

#[test]
fn a_halt_cancels_only_if_it_asks_to_and_only_what_it_stops() {
    for (cancel_open, tool, cancels) in [(true, "x", true), (true, "y", false), (false, "x", false)]
    {
        let (mut case, mut request) = (Case::new(PENDING), HaltRequest::new("stop"));
        (request.cancel_open, request.target.tool_ref) = (cancel_open, Some(tool.into()));
        case.place_halt(request);
        let consequence = case.policies.consequence_for(&case.decision);
        let is_cancelled =
            matches!(consequence, Some(Consequence::Record(DecisionEvent::Cancelled { .. })));
        assert_eq!(is_cancelled, cancels, "{cancel_open} {tool}");
    }
}
