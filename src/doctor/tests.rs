use super::*;
use crate::host::node::Access;
use crate::host::{Problem, ProblemKind, Topic};
use crate::matrix::Pages;
use crate::stack::{FindingId, Status};

/// Each of these gives a healthy node one fault.
const FAULTS: [fn(&mut Facts); 10] = [
    |facts| facts.node.gpus.clear(),
    |facts| facts.node.gpus.iter_mut().for_each(|gpu| gpu.lost = true),
    |facts| facts.node.driver = "470.57.02".parse().ok(),
    |facts| facts.node.nvidia.control = Access::Denied,
    |facts| facts.node.os.container = true,
    |facts| facts.software.libraries.clear(),
    |facts| facts.rdma.devices.clear(),
    |facts| facts.variables.extend(["NCCL_IB_HCA", "UCX_TLS"].map(|name| (name.to_owned(), "dc".to_owned()))),
    |facts| _ = facts.variables.insert("CUDA_VISIBLE_DEVICES".to_owned(), String::new()),
    |facts| {
        let hides = [Topic::Adapters, Topic::Driver].into();
        facts.problems.push(Problem { path: "/sys".into(), trouble: ProblemKind::Denied, hides });
    },
];

#[test]
fn the_order_of_the_checks_changes_no_finding() {
    let healthy: Facts = serde_json::from_str(include_str!("../../tests/cli/snapshot/format-1.json")).unwrap();
    let matrix = Matrix::load(&[]).unwrap();
    let demands = ["gpus=2", "gpudirect", "nccl"].map(|demand| demand.parse().unwrap());
    let (mut random, mut consequences) = (fastrand::Rng::with_seed(1), std::collections::BTreeSet::new());
    for round in 0..100 {
        let mut facts = healthy.clone();
        FAULTS.iter().filter(|_| random.u8(..3) == 0).for_each(|fault| fault(&mut facts));
        let cx = CheckContext::new(&facts, &matrix, &demands[..random.usize(..=demands.len())]);
        let sorted = |mut findings: Vec<Finding>| {
            findings.sort_by_key(|finding| (finding.id, finding.subject.clone(), finding.summary.clone()));
            findings
        };
        let mut shuffled = Vec::from_iter(checks::ALL);
        random.shuffle(&mut shuffled);
        let expected = sorted(judge(&cx, checks::ALL));
        assert_eq!(sorted(judge(&cx, checks::ALL.iter().rev())), expected, "round {round}");
        assert_eq!(sorted(judge(&cx, shuffled)), expected, "round {round}");
        consequences.extend(expected.iter().filter_map(|finding| Some((finding.id, finding.cause?))));
    }
    assert!(consequences.len() >= 10, "the faults cause too little: {consequences:?}");
}

/// The cause of each finding after the pass, where the page of the first id of each pair lists the second.
fn causes(findings: &[(&str, Status)], pages: &[(&str, &str)]) -> Vec<Option<&'static str>> {
    let pages = Vec::from_iter(pages.iter().map(|&(id, cause)| (FindingId::from(id), [FindingId::from(cause)])));
    let mut findings = Vec::from_iter(findings.iter().map(|&(id, status)| Finding::new(status, id.into(), "", "")));
    causes::mark_consequences(&mut findings, |id| pages.iter().find(|page| page.0 == id).map_or(&[], |page| &page.1));
    findings.iter().map(|finding| finding.cause.map(FindingId::as_str)).collect()
}

#[test]
fn a_consequence_names_the_failure_at_the_start_of_its_chain() {
    let findings = [("c", Status::Warn), ("b", Status::Fail), ("a", Status::Fail)];
    assert_eq!(causes(&findings, &[("c", "b"), ("b", "a")]), [Some("a"), Some("a"), None]);
}

#[test]
fn a_warning_explains_no_failure_and_a_pass_is_no_consequence() {
    let findings = [("a", Status::Warn), ("b", Status::Fail), ("c", Status::Ok)];
    assert_eq!(causes(&findings, &[("b", "a"), ("c", "b")]), [None, None, None]);
}

#[test]
fn pages_that_name_each_other_still_leave_a_failure() {
    let findings = [("a", Status::Fail), ("b", Status::Fail), ("c", Status::Fail)];
    assert_eq!(causes(&findings, &[("a", "b"), ("b", "a"), ("c", "c")]), [Some("b"), None, None]);
}

#[test]
fn every_cause_on_a_page_has_a_page() {
    let pages = Pages::load(&[]).unwrap();
    for cause in pages.ids().flat_map(|id| pages.causes_of(id.into())) {
        assert!(pages.get(cause.as_str()).is_some(), "{cause}");
    }
}
