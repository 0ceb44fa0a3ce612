//! `gpuenv matrix`, and the overlays with which a site or a user changes the matrix.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox, repository};

const SITE: &str = "site/matrix/site.toml";
const USER: &str = "config/gpuenv/matrix/mine.toml";
const SAMPLE: &str = include_str!("../samples/matrix-format-1.toml");

fn with_overlay(text: &str, args: &[&str]) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write(SITE, text);
    sandbox.run(args)
}

fn release(component: &str, version: &str) -> Value {
    let chart = Sandbox::new().run(&["matrix", component, "--json"]).exits(0).json();
    chart["releases"].as_array().unwrap().iter().find(|row| row["version"] == version).unwrap().clone()
}

#[test]
fn the_compatibility_page_is_current() {
    let page = Sandbox::new().run(&["matrix", "--markdown"]).exits(0).stdout;
    let stored = fs::read_to_string(repository("docs/compatibility.md")).unwrap();
    assert!(page == stored, "run `cargo run -- matrix --markdown > docs/compatibility.md`");
}

#[test]
fn a_row_shows_what_goes_with_the_release() {
    Sandbox::new().run(&["matrix", "NVSHMEM"]).exits(0).matches_snapshot("matrix-nvshmem");
}

#[test]
fn json_separates_ranges_that_work_from_ranges_that_fit_without_a_warning() {
    let cuda = release("cuda", "12.2.2");
    assert_eq!(cuda["paired-driver"], "535.104.05");
    assert_eq!(cuda["works"]["driver"], json!([{ "from": "525" }]));
    assert_eq!(cuda["fits"]["driver"], json!([{ "from": "535" }]));
    assert_eq!(cuda["works"]["gcc"], json!([{ "to": "12" }]));
    assert_eq!(cuda["fits"]["gpu"], json!([{ "from": "5.0", "to": "9.0" }]));
    assert!(release("nccl", "2.18.1")["problems"][0].as_str().unwrap().contains("corrupt"));
    assert_eq!(release("nccl", "2.18.3")["problems"], json!([]));
}

#[test]
fn the_overview_leads_to_each_table() {
    let sandbox = Sandbox::new();
    sandbox.run(&["matrix"]).exits(0).matches_snapshot("matrix-overview");
    sandbox.run(&["matrix", "gpus"]).exits(0).stdout_has("H200");
    sandbox.run(&["matrix", "nvshem"]).exits(2).stderr_has("did you mean `nvshmem`");
}

#[test]
fn format_1_is_still_read() {
    let stack = ["check", "--json", "--cuda", "90", "--nccl", "9.20", "--driver", "580", "--gpu", "x900s"];
    let ran = with_overlay(SAMPLE, &stack).exits(1).stdout_has("Use driver 900").stdout_has("Ask for the new image");
    assert_eq!(ran.json()["stack"], json!({ "cuda": "90.0.1", "nccl": "9.20.0", "driver": "580", "gpu": "30.0" }));
    with_overlay(SAMPLE, &[&stack[..], &["--given", "cuda-compat=90.0"]].concat()).exits(0);
}

#[test]
fn case_spacing_and_line_endings_in_an_overlay_do_not_matter() {
    let edits = [
        ("[[rule]]", "\n  [[Rule]]  "),
        ("\"required\"", "\"Required\""),
        ("\"site-floor\"", "\"Site-Floor\""),
        ("\"cuda.driver-too-old\"", "\"CUDA.driver-too-old \""),
        ("component = \"nccl\"", "Component = \"NCCL\""),
        ("[\"9.1\", \"9.20\"]", "[9.1, 9.20]"),
        ("\"fff0\"", "\"0xFFF0\""),
        ("\n", "\r\n"),
    ];
    let saved = edits.iter().fold(format!("\u{feff}{SAMPLE}"), |text, (clean, typed)| {
        assert!(text.contains(clean), "{clean}");
        text.replace(clean, typed)
    });
    let chart = |text: &str| with_overlay(text, &["matrix", "--json"]).exits(0).json();
    assert_eq!(chart(&saved), chart(SAMPLE));
}

#[test]
fn a_user_overrides_the_site_and_the_site_the_built_in_rule() {
    let rule = |strength: &str| {
        let fields = "name = 'NCCL-2.18.1-corruption'\nfinding = 'nccl.known-bad'\nwhen = { nccl = '2.18.1' }";
        format!("format = 1\n[[rule]]\n{fields}\nstrength = '{strength}'\nsummary = 'ours'\ncite = 'us'")
    };
    let sandbox = Sandbox::new();
    let status = || sandbox.run(&["check", "--nccl", "2.18.1", "--json"]).json()["status"].clone();
    assert_eq!(status(), "warn");
    sandbox.write(SITE, rule("required"));
    assert_eq!(status(), "fail");
    sandbox.write(USER, rule("suggested"));
    assert_eq!(status(), "ok");
}

#[test]
fn an_overlay_replaces_a_gpu_by_its_first_name() {
    let gpu = "format = 1\n[[gpu]]\nnames = ['h100']\ncapability = '9.0'\nclass = 'consumer'\ncite = 'us'";
    let chart = with_overlay(gpu, &["matrix", "gpu", "--json"]).json();
    let named = |model: &&Value| model["names"][0].as_str().unwrap().eq_ignore_ascii_case("h100");
    let classes: Vec<&Value> =
        chart["gpus"].as_array().unwrap().iter().filter(named).map(|one| &one["class"]).collect();
    assert_eq!(classes, ["consumer"]);
}

#[test]
fn a_mistake_in_an_overlay_shows_file_line_and_cause() {
    let rule = &SAMPLE[SAMPLE.find("[[rule]]").unwrap()..SAMPLE.find("[[gpu]]").unwrap()];
    for (right, wrong, message) in [
        ("\"required\"", "\"requierd\"", "site.toml:25: unknown strength `requierd`; did you mean `required`?"),
        ("need =", "needs =", "site.toml:27: unknown key `needs`; did you mean `need`?"),
        (
            "{ driver = \">=900\" }",
            "{ drivr = \">=900\" }",
            "site.toml:27: unknown key `drivr`; did you mean `driver`?",
        ),
        ("\">=900\"", "\"=>900\"", "site.toml:27: driver: `=>900` is not a version"),
        ("\"90.0.1\"", "90.0.1", "site.toml:6: "),
        ("image\"\ncite = \"site notes\"", "image\"", "site.toml:22: missing field `cite`"),
        ("image\"\ncite = \"site notes\"", "image\"\ncite = \" \"", "site.toml:22: `cite` is empty"),
        ("\">=900\"", "\"900,910\"", "site.toml:27: driver: no version is `900,910`"),
        ("driver = \">=900\"", "gpu = \"80\"", "site.toml:27: gpu: write `80` as a compute capability"),
        ("when = {", "when = {} #", "site.toml:22: `when` is empty"),
        ("\">=900\"", "\"latest\"", "site.toml:22: a rule can't say `latest`"),
        ("[[gpu]]", &format!("{rule}[[gpu]]"), "site.toml:33: this file has two rules named `site-floor`"),
        ("\"fff0\"", "\"10de:fff0\"", "site.toml:33: `10de:fff0` is not a PCI device id"),
        ("\"30.0\"", "\"300\"", "site.toml:33: `300` is not a compute capability"),
        ("[\"X900\", \"X900S\"]", "[]", "site.toml:33: `names` is empty"),
        ("format = 1\n", "", "missing field `format`"),
    ] {
        with_overlay(&SAMPLE.replace(right, wrong), &["matrix"]).exits(2).stderr_has(message);
    }
}

#[test]
fn a_rule_reads_versions_as_the_command_line_does() {
    for versions in ["2.20.5-1", "2.19-2.21"] {
        let fields = "name = 'a'\nfinding = 'site.bad'\nstrength = 'required'\nsummary = 's'\ncite = 'c'";
        let rule = format!("format = 1\n[[rule]]\n{fields}\nwhen.nccl = '{versions}'");
        with_overlay(&rule, &["check", "--nccl", "2.20"]).exits(1).stdout_has("site.bad");
    }
}

#[test]
fn an_overlay_in_the_wrong_directory_gets_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("site/rules.toml", SAMPLE);
    sandbox.run(&["matrix"]).exits(0).stderr_has("site/rules.toml is not read");
}

#[test]
fn a_newer_format_is_refused() {
    let error = with_overlay("format = 2\n[[bundle]]\n", &["check", "--cuda", "12", "--json"]).exits(2).json();
    assert_eq!(error["error"]["code"], "newer-format");
}

#[test]
fn markup_and_escape_codes_in_an_overlay_are_escaped() {
    let overlay = SAMPLE.replace("A site build", "a|b <i>\\u001b[2J");
    with_overlay(&overlay, &["matrix", "--markdown"]).stdout_has("| a\\|b \\<i\\> \\[2J |");
    with_overlay(&overlay, &["matrix", "cuda"]).stdout_has("a|b <i> [2J");
}
