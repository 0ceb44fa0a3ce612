//! Parses the list syntax of `NCCL_SOCKET_IFNAME`, `NCCL_IB_HCA` and `NVSHMEM_HCA_LIST` as those libraries do.

/// A list as its library reads it. Nothing is trimmed, and letter case matters.
#[derive(Clone, Debug)]
pub struct NameList<'a> {
    /// Whether the list starts with `^`, and so selects whatever no entry matches.
    pub excludes: bool,
    /// Whether the entries are whole names instead of prefixes.
    pub exact: bool,
    pub entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub port: Option<i64>,
}

impl<'a> NameList<'a> {
    /// NCCL recognises `^` and then `=` only at the very start, and applies them to the whole list.
    pub fn nccl(value: &'a str) -> Self {
        let rest = value.strip_prefix('^').unwrap_or(value);
        let names = rest.strip_prefix('=').unwrap_or(rest);
        Self { excludes: value.starts_with('^'), exact: rest.starts_with('='), entries: entries(names) }
    }

    /// NVSHMEM matches whole names only, and has no `=`.
    pub fn nvshmem(value: &'a str) -> Self {
        let entries = entries(value.strip_prefix('^').unwrap_or(value));
        Self { excludes: value.starts_with('^') && !entries.is_empty(), exact: true, entries }
    }

    pub fn selects(&self, name: &str, port: Option<u8>) -> bool {
        let listed = self.entries.is_empty() || self.entries.iter().any(|entry| self.matches(entry, name, port));
        listed != self.excludes
    }

    pub fn matches(&self, entry: &Entry, name: &str, port: Option<u8>) -> bool {
        let named = if self.exact { name == entry.name } else { name.starts_with(entry.name) };
        named && entry.port.zip(port).is_none_or(|(wanted, port)| wanted == i64::from(port))
    }
}

fn entries(list: &str) -> Vec<Entry<'_>> {
    let entry = |text| match str::split_once(text, ':') {
        Some((name, port)) => Entry { name, port: Some(leading_number(port)).filter(|port| *port != -1) },
        None => Entry { name: text, port: None },
    };
    list.split(',').map(entry).filter(|entry| !entry.name.is_empty()).collect()
}

/// Parses a number as C's `atoi` does, giving 0 if there is none.
fn leading_number(text: &str) -> i64 {
    let text = text.trim_start();
    let end = text.char_indices().find(|(at, c)| !(c.is_ascii_digit() || (*at == 0 && *c == '-')));
    end.map_or(text, |(at, _)| &text[..at]).parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(list: NameList) -> String {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("rxe0", 1)];
        let chosen = ports.iter().filter(|(name, port)| list.selects(name, Some(*port)));
        chosen.map(|(name, port)| format!("{name}:{port}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn nccl_lists_are_prefixes_unless_they_start_with_an_equals_sign() {
        for (value, expected) in [
            ("mlx5_1", "mlx5_1:1 mlx5_1:2 mlx5_10:1"),
            ("=mlx5_1", "mlx5_1:1 mlx5_1:2"),
            ("=mlx5_1:2,rxe0", "mlx5_1:2 rxe0:1"),
            ("^mlx5_1", "rxe0:1"),
            ("^=mlx5_1", "mlx5_10:1 rxe0:1"),
            ("=^mlx5_1", ""),
            ("=rxe0,=mlx5_10", "rxe0:1"),
            ("rxe0, mlx5_10", "rxe0:1"),
            ("MLX5", ""),
            ("rxe0:x", ""),
            ("rxe0:1:7,,", "rxe0:1"),
            ("", "mlx5_1:1 mlx5_1:2 mlx5_10:1 rxe0:1"),
            ("^", ""),
        ] {
            assert_eq!(selected(NameList::nccl(value)), expected, "{value}");
        }
    }

    #[test]
    fn nvshmem_lists_are_whole_names() {
        for (value, expected) in
            [("mlx5", ""), ("=mlx5_1", ""), ("mlx5_1:2:4", "mlx5_1:2"), ("^mlx5_1", "mlx5_10:1 rxe0:1")]
        {
            assert_eq!(selected(NameList::nvshmem(value)), expected, "{value}");
        }
    }
}
