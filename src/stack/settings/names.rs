//! Tells a misspelt name from one that is merely unknown. New releases, plugins and sites all add names, so only a name
//! that is very close to a known one counts as a mistake.

use itertools::Itertools;

use super::{FILES, LibrarySettings};

/// The variable that was meant, if no library reads this one and it looks like a misspelling.
pub fn intended_name(typed: &str) -> Option<String> {
    // A name that a shell cannot set is not the user's.
    let (first, _) = typed.split_once('_').filter(|_| crate::stack::is_plain_name(typed, '_'))?;
    let library = FILES.iter().find(|file| has_same_letters(first, file.word))?.settings();
    let rest = typed.splitn(library.prefix.matches('_').count() + 1, '_').last()?;
    let (prefix, own) = (&typed[..typed.len() - rest.len()], &library.prefix);
    if !has_same_letters(prefix, own) {
        return None;
    }
    let meant = match library.read_names().find(|known| known.eq_ignore_ascii_case(rest)) {
        Some(known) => known,
        None if prefix != own || library.others.contains(rest) => return None,
        None => library.misspelt(rest)?,
    };
    Some(format!("{own}{meant}")).filter(|meant| meant != typed)
}

impl LibrarySettings {
    pub(super) fn read_names(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().flat_map(|definition| definition.names.iter()).chain(self.unjudged.iter())
    }

    fn misspelt(&self, name: &str) -> Option<&str> {
        let listed = self.mistakes.iter().find(|mistake| mistake.name == name);
        let near = self.read_names().filter(|known| is_misspelling(name, known));
        listed
            .map(|mistake| mistake.target.as_str())
            .or_else(|| near.min_by_key(|known| strsim::osa_distance(name, known)))
    }
}

/// Whether letters were at most swapped, doubled or left undoubled, as in `NCLL`. A changed letter is not enough, since
/// `RCCL`, `HCCL` and `UCC` are other libraries with the same settings.
fn has_same_letters(typed: &str, known: &str) -> bool {
    let letters = |word: &str| word.bytes().fold(0u128, |set, letter| set | 1 << (letter.to_ascii_lowercase() & 127));
    let first = |word: &str| word.bytes().next().map(|letter| letter.to_ascii_lowercase());
    first(typed) == first(known) && letters(typed) == letters(known) && typed.len().abs_diff(known.len()) <= 1
}

/// Whether two names differ only in their underscores, in the order of their words, or by a slip in one word.
fn is_misspelling(typed: &str, known: &str) -> bool {
    if typed.len().abs_diff(known.len()) > 2 {
        return false;
    }
    let [typed, known] = [typed, known].map(str::to_ascii_lowercase);
    let [own, other] = [&typed, &known].map(|name| name.split('_').collect_vec());
    let differing = own.iter().zip(&other).filter(|(one, other)| one != other);
    own.concat() == other.concat()
        || own.iter().sorted().eq(other.iter().sorted())
        || (own.len() == other.len() && differing.exactly_one().is_ok_and(|(one, other)| is_slip(one, other)))
}

/// Whether a word is a slip of the fingers for another. Both are in lower case.
fn is_slip(typed: &str, known: &str) -> bool {
    let digits = |word: &str| word.chars().filter(char::is_ascii_digit).collect::<String>();
    let (shorter, longer) = (typed.len().min(known.len()), typed.len().max(known.len()));
    let allowed = match shorter {
        // A changed letter makes another abbreviation, as with `btl` and `mtl`.
        ..=3 if shorter == longer => usize::from(typed.chars().sorted().eq(known.chars().sorted())),
        ..=2 => usize::from(known.len() == 3 && known.starts_with(typed)),
        3 => 1,
        // A longer ending, as in `CONFIG` for `CONF`.
        _ if typed.starts_with(known) => 2,
        4..8 => 1,
        _ => 2,
    };
    // Another first letter makes another word, as with `bcopy` and `zcopy`.
    let is_other_word = typed != known && typed.get(1..) == known.get(1..);
    !is_other_word && digits(typed) == digits(known) && strsim::osa_distance(typed, known) <= allowed
}

/// The known word that `typed` is in another letter case, or is a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_ascii_lowercase();
    let lowered = known.into_iter().map(|word| (word.to_ascii_lowercase(), word));
    let near = lowered.filter(|(word, _)| typed.len().abs_diff(word.len()) <= 2 && is_slip(&typed, word));
    near.min_by_key(|(word, _)| strsim::osa_distance(&typed, word)).map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_corrected() {
        for (typed, meant) in [
            ("NCCL_SOCKET_IFNAM", "NCCL_SOCKET_IFNAME"),
            ("NCCL_SOCKET_IF_NAME", "NCCL_SOCKET_IFNAME"),
            ("NCCL_IB_DISABLED", "NCCL_IB_DISABLE"),
            ("NCCL_DISABLE_P2P", "NCCL_P2P_DISABLE"),
            ("NCCL_IB_HCAS", "NCCL_IB_HCA"),
            ("NCCL_IB_HAC", "NCCL_IB_HCA"),
            ("NCCL_DEBUG_LEVEL", "NCCL_DEBUG"),
            ("NCLL_DEBUG", "NCCL_DEBUG"),
            ("nccl_debug", "NCCL_DEBUG"),
            ("CUDA_VISIBLE_DEVICE", "CUDA_VISIBLE_DEVICES"),
            ("CUDA_VISABLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
            ("CUDA_LAUNCH_BLOCKNG", "CUDA_LAUNCH_BLOCKING"),
            ("NVSHMEM_SYMETRIC_SIZE", "NVSHMEM_SYMMETRIC_SIZE"),
            ("UCX_NET_DEVICE", "UCX_NET_DEVICES"),
            ("UCX_TL", "UCX_TLS"),
            ("OMPI_MCA_BTL", "OMPI_MCA_btl"),
            ("OMPI_MCA_btl_tcp_if_inlcude", "OMPI_MCA_btl_tcp_if_include"),
            ("PYTORCH_CUDA_ALLOC_CONFIG", "PYTORCH_CUDA_ALLOC_CONF"),
        ] {
            assert_eq!(intended_name(typed).as_deref(), Some(meant), "{typed}");
        }
    }

    #[test]
    fn the_names_of_containers_clouds_and_other_libraries_are_no_slips() {
        let names = "NCCL_VERSION NCCL_HOME NCCL_SOCKET_IFNAME NCCL_FASTRAK_IFNAME NCCL_GPUDIRECTTCPX_SOCKET_IFNAME \
            NCCL_TUNER_CONFIG_PATH NCCL_TESTS_SPLIT NCCL_IB_HCA0 NCCL_ CUDA_VERSION CUDA_DRIVER_VERSION CUDA_ARCH_LIST \
            CUDA_VISIBLE_DEVICES_BACKUP CUDA_DEVICE_MEMORY_LIMIT cuda_compiler_version RCCL_DEBUG HCCL_SOCKET_IFNAME \
            CNCL_DEBUG UCC_TLS UCX_BCOPY_THRESH OMP_NUM_THREADS OMPI_CC OMPI_MCA_mtl OMPI_MCA_bml OMPI_COMM_WORLD_RANK \
            OMPI_MCA_oob_tcp_if_exclude NVSHMEM_VERSION PYTORCH_VERSION PYTORCH_HIP_ALLOC_CONF _ NCCL_É";
        let flagged = names.split_whitespace().filter(|name| intended_name(name).is_some()).collect_vec();
        assert!(flagged.is_empty(), "{flagged:?}");
    }

    /// The more real names would pass for slips of each other, the likelier it is that the next release adds one.
    #[test]
    fn few_real_names_would_pass_for_slips_of_each_other() {
        for library in super::super::libraries() {
            let names = library.read_names().collect_vec();
            let pairs = names.iter().cartesian_product(&names);
            let alike =
                pairs.filter(|(one, other)| one < other && (is_misspelling(one, other) || is_misspelling(other, one)));
            let alike = alike.map(|(one, other)| format!("{one} {other}")).collect_vec();
            assert!(alike.len() <= 2, "{alike:?}");
        }
    }
}
