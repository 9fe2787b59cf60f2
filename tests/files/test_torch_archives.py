"""What torch writes besides torch.save: distributed checkpoints, exported programs and frozen TorchScript."""

import pickle
import random
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex

from tensorscope.core.errors import InputError
from tensorscope.engine.files import distributed, open_tensors

pytestmark = pytest.mark.filterwarnings("ignore")
WEIGHT = torch.arange(24.0).view(4, 6)


def same(opened, wanted):
    return {k: (v.dtype, v.tolist()) for k, v in opened.items()} == {
        k: (v.dtype, v.tolist()) for k, v in wanted.items()
    }


@pytest.fixture
def folder(tmp_path):
    """`w` is in three shards, as three ranks would leave it."""
    shards = {(0, 0): WEIGHT[:1], (1, 0): WEIGHT[1:, :2], (1, 2): WEIGHT[1:, 2:]}
    saved = {f"w{n}": shard.clone() for n, shard in enumerate(shards.values())}
    saved |= {"model": {"bias": torch.ones(3).bfloat16(), "one": torch.tensor(2), "none": WEIGHT[:0]}, "epoch": 3}
    dcp.save(saved, checkpoint_id=tmp_path, no_dist=True)
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    for number, offsets in enumerate(shards):
        entry = metadata.state_dict_metadata.pop(f"w{number}")
        metadata.storage_data[MetadataIndex("w", offsets)] = metadata.storage_data.pop(
            MetadataIndex(f"w{number}", (0, 0))
        )
    entry.size, entry.chunks = WEIGHT.shape, [ChunkStorageMetadata(torch.Size(at), s.shape) for at, s in shards.items()]
    metadata.state_dict_metadata["w"] = entry
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    return tmp_path


def test_a_distributed_checkpoint_opens_as_torch_loads_it(folder):
    opened = open_tensors(folder)
    loaded = {name: torch.empty_like(tensor) for name, tensor in opened.items()}
    dcp.load(loaded, checkpoint_id=folder, no_dist=True)
    assert list(opened) == ["model.bias", "model.one", "model.none", "w"]
    assert same(opened, loaded) and torch.equal(opened["w"], WEIGHT)


def test_what_is_wrong_with_a_distributed_checkpoint_is_named(folder, monkeypatch):
    shard = folder / "__0_0.distcp"
    with pytest.raises(InputError, match="open its folder"):
        open_tensors(shard)
    with pytest.raises(InputError, match="several archives"):
        open_tensors(shard.rename(folder / "renamed.pt"))
    (folder / "__1_0.distcp").touch()
    for damage, cause in (
        (lambda: None, r"__0_0\.distcp is missing"),
        (lambda: shard.write_bytes((folder / "renamed.pt").read_bytes()[:2000]), "truncated"),
        (lambda: monkeypatch.setattr(distributed, "LARGEST_METADATA", 10), "which is the limit"),
        ((folder / ".metadata").unlink, "without its hidden .metadata"),
    ):
        damage()
        with pytest.raises(InputError, match=cause):
            open_tensors(folder)


def test_shards_too_large_to_join_are_refused_before_any_is_read(folder):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    metadata.state_dict_metadata["w"].size = torch.Size([10**7, 10**7])
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    with pytest.raises(InputError, match="over half of this machine's memory"):
        open_tensors(folder)


def refusals_under_damage(file, opened):
    whole, chance, refused = file.read_bytes(), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
        file.write_bytes(damaged)
        try:
            for tensor in open_tensors(opened).values():
                tensor.tolist()
        except InputError as error:
            assert opened.name in str(error)
            refused += 1
    return refused


@pytest.mark.parametrize("name", [".metadata", "__0_0.distcp"])
def test_a_damaged_distributed_checkpoint_gives_tensors_or_a_message(folder, name):
    assert refusals_under_damage(folder / name, folder) > 10


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(6, 3), nn.Linear(6, 3)
        self.b.weight = self.a.weight
        self.register_buffer("turned", WEIGHT.t()[1:], persistent=False)
        self.scale = torch.ones(3, dtype=torch.bfloat16)

    def forward(self, x):
        return self.a(x) + self.b(x) * self.scale + self.turned.sum()


def test_an_exported_program_keeps_its_ties_and_strides(tmp_path):
    program = torch.export.export(Tied(), (WEIGHT,))
    torch.export.save(program, tmp_path / "p.pt2")
    opened = open_tensors(tmp_path / "p.pt2")
    assert same(opened, {**program.state_dict, **program.constants})
    assert opened["a.weight"].untyped_storage() is opened["b.weight"].untyped_storage()
    assert (opened["turned"].stride(), opened["turned"].storage_offset()) == ((1, 6), 1)
    assert refusals_under_damage(tmp_path / "p.pt2", tmp_path / "p.pt2") > 10


@pytest.mark.skipif(not hasattr(torch.jit, "save"), reason="this torch cannot write TorchScript")
def test_frozen_torchscript_opens_as_its_constants(tmp_path):
    frozen = torch.jit.freeze(torch.jit.script(nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2)).eval()))
    torch.jit.save(frozen, tmp_path / "f.pt")
    constants = torch.jit.load(tmp_path / "f.pt").code_with_constants[1].const_mapping
    assert same(open_tensors(tmp_path / "f.pt"), {f"constants.{name}": value for name, value in constants.items()})


@pytest.mark.parametrize(
    ("members", "kind"),
    [
        (["m/.data/extern_modules", "m/model/data.pkl"], "torch.package"),
        (["m/archive_format", "m/data/aotinductor/model/a.so"], "AOTInductor"),
        (["serialized_exported_program.json"], "torch.export archive in an older layout"),
        (["MAR-INF/MANIFEST.json"], "TorchServe"),
    ],
)
def test_other_archives_are_named(tmp_path, members, kind):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        for name in members:
            archive.writestr(name, "")
    with pytest.raises(InputError, match=kind):
        open_tensors(tmp_path / "m.pt")
