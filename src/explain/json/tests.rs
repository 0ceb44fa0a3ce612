//! Tests the rewriting of JSON as plain lines.

use super::*;

#[test]
fn strings_become_lines_and_other_text_stays() {
    for (line, lines) in [
        (r#"{"log":"a\u003cb\u003e \ud83d\ude00\ud83d\n","stream":"stderr"}"#, "a<b> 😀\u{fffd}"),
        (r#"3: {"level":"error","msg":"one\ntwo","code":7,"failed":false}"#, "3: one|3: two (level: error, code: 7)"),
        (r#"fatal: [n1]: FAILED! => {"stderr": "a", "stderr_lines": ["a"]}"#, "n1: a|fatal: [n1]: FAILED! => "),
        (r#"login1 | FAILED! => {"stdout": "a\n3: b"}"#, "a|3: b|login1 | FAILED! => "),
        (r#"[{"msg": "a"}, {"msg": "b"}]"#, "a|b"),
        (r#"{"stderr_lines": ["a", "b"]}"#, "a|b"),
        (r#"{"MESSAGE":[104,105],"_PID":"1"}"#, "hi"),
        (r#"said {"msg":"a"} and left"#, "said |a and left"),
        (r#"{"msg":"a", NCCL WARN "b"#, "a NCCL WARN \"b"),
        (r#"{"msg":"cut o"#, "cut o"),
        (r#"  File "a.py", line 3, in {b}"#, r#"  File "a.py", line 3, in {b}"#),
    ] {
        let mut out = Vec::new();
        Unwrapper::default().rewrite(line.as_bytes(), true, &mut out);
        assert_eq!(String::from_utf8(out).unwrap().replace('\r', "|"), lines, "{line}");
    }
}

#[test]
fn random_scraps_keep_their_number_of_lines() {
    let scraps = ["{", "}", "[", "]", "\"", "\\", ":", ",", " ", "\n", "\\n", "\\u00", "10", "é", "\"MESSAGE\":"];
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..5000 {
        let text: String = (0..30).map(|_| random.choice(scraps).unwrap()).collect();
        let (first, last) = text.as_bytes().split_at(random.usize(..text.len()));
        let (mut unwrapper, mut out) = (Unwrapper::default(), Vec::new());
        unwrapper.rewrite(first, false, &mut out);
        unwrapper.rewrite(last, true, &mut out);
        assert_eq!(memchr::memchr_iter(b'\n', &out).count(), text.matches('\n').count(), "{text}");
    }
}
