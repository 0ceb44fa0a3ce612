//! `--format html`, in a real browser.

use serde_json::json;

use super::browser::Browser;
use super::*;

const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--";
const CONTROL_V: &str = "\u{e009}v";
const ARROW_RIGHT: &str = "\u{e014}";

/// gpu2 fails, gpu3 has another NCCL, and the last node sends nothing.
fn page_of(sandbox: &Sandbox, size: usize) -> Browser {
    let mut reports: Vec<Value> = (1..size).map(|number| healthy(&format!("gpu{number}"))).collect();
    reports[1] = failing("gpu2");
    reports[2] = with(healthy("gpu3"), "stack", "nccl", "2.21.5");
    show(sandbox, lines(reports), &format!("gpu[1-{size}]"))
}

fn show(sandbox: &Sandbox, input: String, expected: &str) -> Browser {
    pipe(sandbox, input, &["--expect", expected, "--format", "html", "--output", "fleet.html"]).exits(1);
    let browser = Browser::start();
    browser.open(&sandbox.path("fleet.html"));
    browser
}

#[test]
fn the_page_holds_no_markup_from_a_report() {
    let page = pipe(&Sandbox::new(), lines([failing(MARKUP)]), &["--format", "html"]).exits(1).stdout;
    assert!(page.contains("img src=x"), "{page}");
    assert!(!page.contains("<img"), "{page}");
    assert!(!page.contains("<!--"), "{page}");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn eight_nodes_can_be_filtered_and_selected_and_show_their_fixes() {
    let sandbox = Sandbox::new();
    let browser = page_of(&sandbox, 8);
    let states = ["ok", "fail", "warn", "missing"].map(|state| browser.texts(&format!("#grid .{state}")).join(" "));
    assert_eq!(states, ["gpu1 gpu4 gpu5 gpu6 gpu7", "gpu2", "gpu3", "gpu8"]);
    assert_eq!(browser.texts("#drift td"), ["nccl", "2.22.3 (6 nodes)", "2.21.5", "1 nodegpu3"]);

    browser.click("#node .fix button");
    browser.type_into("#search", CONTROL_V);
    assert_eq!(browser.evaluate("document.getElementById('search').value"), "sudo reboot");
    browser.click("#clear");

    for (filter, shown) in [("#states .missing", "gpu8"), ("#drift button", "gpu3"), ("#causes button", "gpu2")] {
        browser.click(filter);
        assert_eq!(browser.texts("#grid button"), [shown]);
        assert!(browser.texts("#node h2")[0].starts_with(shown));
        browser.click(filter);
        assert_eq!(browser.texts("#grid button").len(), 8);
    }
    browser.type_into("#grid .fail", ARROW_RIGHT);
    assert!(browser.texts("#node .finding")[0].contains("nccl: 2.21.5 (usual: 2.22.3)"));
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn five_thousand_nodes_fit_one_screen_and_one_can_be_found() {
    let sandbox = Sandbox::new();
    let browser = page_of(&sandbox, 5000);
    assert_eq!(browser.texts("#grid button").len(), 5000);
    assert_eq!(browser.evaluate("document.getElementById('grid').getBoundingClientRect().bottom < innerHeight"), true);
    browser.click("#grid .missing");
    assert!(browser.texts("#node")[0].starts_with("gpu5000missing"));
    browser.type_into("#search", "NCCL 2.21");
    assert_eq!(browser.texts("#grid button"), ["gpu3"]);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn names_and_log_text_stay_text() {
    let sandbox = Sandbox::new();
    let mut report = with(failing(MARKUP), "inventory", MARKUP, MARKUP);
    report["findings"][0] =
        json!({ "id": MARKUP, "status": "fail", "summary": MARKUP, "evidence": [MARKUP], "fix": [MARKUP] });
    let browser = show(&sandbox, lines([report, healthy("a"), healthy("b")]) + MARKUP, "a");
    for place in ["#grid .fail", "#node .evidence", "#node .fix code", "#drift b"] {
        assert_eq!(browser.texts(place), [MARKUP], "{place}");
    }
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert_eq!(browser.errors(), json!([]));
}
