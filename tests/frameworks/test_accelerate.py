import json
import sys
from itertools import islice
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import torchrun
from tests.start_methods import preload


def job(folder):
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    def stream(**options):
        return tfs.TFRecordStream(folder / "data", ID, shuffle=True, **options)

    accelerator, seen = Accelerator(cpu=True), {}
    loader = tfs.StreamLoader(stream(batch_size=3), num_workers=1)
    accelerator.register_for_checkpointing(loader)
    seen["head"] = ids(islice(loader, 1))
    accelerator.save_state(folder / "saved")
    accelerator.wait_for_everyone()
    accelerator.load_state(folder / "saved")
    loader.set_epoch(0)
    seen["tail"] = ids(loader)

    prepared = accelerator.prepare(DataLoader(stream(rank=0, world_size=1), batch_size=3))
    seen["prepared"] = [ids(prepared), ids(prepared)]

    seen["refusals"] = []
    for dispatch, workers in [(False, 0), (False, 1), (True, 0), (True, 1)]:
        twice = DataLoader(stream(), batch_size=3, num_workers=workers)
        twice = prepare_data_loader(twice, put_on_device=True, dispatch_batches=dispatch)
        # A dispatcher's other ranks only wait for rank 0, which is refused.
        if accelerator.is_main_process or not dispatch:
            with pytest.raises(ValueError) as caught:
                next(iter(twice))
            seen["refusals"].append(str(caught.value))
    (folder / f"rank-{accelerator.process_index}.json").write_text(json.dumps(seen))
    accelerator.wait_for_everyone()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    shards(folder / "data", [17, 0, 7])
    torchrun(2, __name__, folder)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


def test_an_unprepared_loader_splits_and_resumes_with_accelerates_checkpoint(ranks):
    assert sorted(n for rank in ranks for n in rank["head"] + rank["tail"]) == list(range(24))


def test_an_unsplit_stream_can_be_prepared_and_is_reshuffled(ranks):
    first, second = (ranks[0]["prepared"][n] + ranks[1]["prepared"][n] for n in range(2))
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


def test_splitting_twice_is_refused_with_the_remedy(ranks):
    assert [len(rank["refusals"]) for rank in ranks] == [4, 2]
    assert all("rank=0, world_size=1" in text for rank in ranks for text in rank["refusals"])


if __name__ == "__main__":
    preload()
    job(Path(sys.argv[1]))
