//! Parses perftest's table of results. `--out_json` is not used, because older releases write invalid JSON.

use schemars::JsonSchema;
use serde::Serialize;

/// The results for one message size. Values that the test does not measure are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ResultRow {
    pub bytes: u64,
    pub iterations: u64,
    #[serde(flatten)]
    pub figures: std::collections::BTreeMap<&'static str, f64>,
}

pub const BANDWIDTH: &str = "average_gbit_s";
pub const LATENCY: &str = "average_us";

/// The `MB` of older releases is 2^20 bytes too.
const MEBIBYTES: f64 = 8.0 * 1_048_576.0 / 1e9;

/// Each column's heading, the name of its value in the report, and the factor that converts to that name's unit.
const COLUMNS: [(&str, &str, f64); 15] = [
    ("BW peak[MB/sec]", "peak_gbit_s", MEBIBYTES),
    ("BW peak[MiB/sec]", "peak_gbit_s", MEBIBYTES),
    ("BW peak[Gb/sec]", "peak_gbit_s", 1.0),
    ("BW average[MB/sec]", BANDWIDTH, MEBIBYTES),
    ("BW average[MiB/sec]", BANDWIDTH, MEBIBYTES),
    ("BW average[Gb/sec]", BANDWIDTH, 1.0),
    ("MsgRate[Mpps]", "messages_s", 1e6),
    ("t_min[usec]", "minimum_us", 1.0),
    ("t_max[usec]", "maximum_us", 1.0),
    ("t_typical[usec]", "typical_us", 1.0),
    ("t_avg[usec]", LATENCY, 1.0),
    ("t_stdev[usec]", "deviation_us", 1.0),
    ("99% percentile[usec]", "p99_us", 1.0),
    ("99.9% percentile[usec]", "p99_9_us", 1.0),
    ("tps average", "messages_s", 1.0),
];

impl ResultRow {
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.get(name).copied()
    }

    /// Returns the value, unless perftest printed it without having measured anything.
    pub(super) fn measured(&self, name: &str) -> Option<f64> {
        self.figure(name).filter(|value| self.iterations > 0 && *value > 0.0)
    }

    pub(super) fn is_timed(&self) -> bool {
        self.measured(BANDWIDTH).or(self.measured(LATENCY)).is_some()
    }
}

pub fn parse(output: &str) -> Vec<ResultRow> {
    let (mut headings, mut rows) = (Vec::new(), Vec::new());
    for line in output.lines().map(str::trim) {
        if line.starts_with("#bytes") {
            headings = split_headings(line);
        } else {
            rows.extend(row(&headings, line));
        }
    }
    rows
}

/// The spacing varies, so a two-word heading is recognised by its first word.
fn split_headings(line: &str) -> Vec<String> {
    let (mut words, mut headings) = (line.split_whitespace(), Vec::new());
    while let Some(word) = words.next() {
        let second = (["BW", "MsgRate", "tps"].contains(&word) || word.ends_with('%')).then(|| words.next()).flatten();
        headings.push(second.map_or(word.to_owned(), |second| format!("{word} {second}")));
    }
    headings
}

fn row(headings: &[String], line: &str) -> Option<ResultRow> {
    let cell = |wanted: &str| {
        headings.iter().zip(line.split_whitespace()).find_map(|(own, cell)| (own == wanted).then_some(cell))
    };
    let figure = |(heading, name, factor): (&str, &'static str, f64)| {
        let value = cell(heading)?.parse::<f64>().ok().filter(|value| value.is_finite())?;
        // A test with a fixed duration has no peak, and prints 0 for it.
        (value > 0.0 || name != "peak_gbit_s").then_some((name, value * factor))
    };
    let figures = COLUMNS.into_iter().filter_map(figure).collect();
    let mut row =
        ResultRow { bytes: cell("#bytes")?.parse().ok()?, iterations: cell("#iterations")?.parse().ok()?, figures };
    // Two decimals round the bandwidth of tiny messages to zero, so compute it from the message rate.
    if let (Some(0.0), Some(rate)) = (row.figure(BANDWIDTH), row.figure("messages_s")) {
        row.figures.insert(BANDWIDTH, rate * row.bytes as f64 * 8.0 / 1e9);
    }
    row.figure(BANDWIDTH).or(row.figure(LATENCY)).map(|_| row)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(name: &str) -> String {
        std::fs::read_to_string(format!("{}/tests/samples/perftest/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn old_and_new_releases_give_the_same_units() {
        for (name, bytes, iterations, figure, value) in [
            ("4.5-write_bw", 65536, 20, BANDWIDTH, 0.013_673),
            ("25.01-write_bw", 65536, 20, BANDWIDTH, 0.014_932),
            ("4.5-read_bw", 65536, 44, "messages_s", 21.0),
            ("25.01-read_bw", 65536, 89, BANDWIDTH, 0.023_069),
            ("4.5-send_lat", 2, 20, LATENCY, 12448.31),
            ("25.01-send_lat", 2, 20, "typical_us", 7227.74),
            ("25.01-send_lat", 2, 20, "p99_9_us", 10310.72),
            ("4.5-read_lat", 2, 2310, LATENCY, 873.15),
            ("25.01-read_lat", 2, 4229, "messages_s", 2110.36),
        ] {
            let [row] = &parse(&sample(name))[..] else { panic!("{name} has not one row") };
            assert_eq!((row.bytes, row.iterations), (bytes, iterations), "{name}");
            assert!((row.figures[figure] - value).abs() < 1e-6, "{name}: {row:?}");
        }
    }

    #[test]
    fn a_bandwidth_that_prints_as_zero_comes_from_the_message_rate() {
        let rows =
            parse("#bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n 2 5 0.00 0.00 0.000094");
        assert!((rows[0].figures[BANDWIDTH] * 1e9 - 1504.0).abs() < 1e-6);
    }

    #[test]
    fn a_timed_test_has_no_peak() {
        assert_eq!(parse(&sample("4.5-read_bw"))[0].figure("peak_gbit_s"), None);
    }

    #[test]
    fn a_sweep_survives_warnings_between_its_rows_and_a_terminals_line_ends() {
        let rows = parse(&sample("4.5-sweep"));
        assert_eq!((rows.len(), rows[22].bytes, rows[22].figure(BANDWIDTH)), (23, 8 << 20, Some(0.036336)));
        let noisy = sample("4.5-sweep").replace('\n', "\r\nConflicting CPU frequency values detected: 1 != 2\r\n");
        assert_eq!(parse(&noisy), rows);
    }

    #[test]
    fn a_cut_row_or_one_without_a_number_is_none() {
        let heading = " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]";
        assert_eq!(parse(&format!("8 5 1 1 1\n{heading}\n 8 5 0.00 -nan 0\n 8 5 1.5")), []);
    }
}
