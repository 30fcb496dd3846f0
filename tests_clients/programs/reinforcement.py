"""TensorDict and TorchRL, whose compiled extension does not load without PyTorch."""

import torch
from torch import nn

from programs import program


def entries(prefix, tensors):
    return {f"{prefix} {key}": value for key, value in tensors.flatten_keys().items()}


@program(tolerance=1e-5)
def tensordict():
    from tensordict import TensorDict, tensorclass
    from tensordict.nn import TensorDictModule, TensorDictSequential

    @tensorclass
    class Pair:
        left: torch.Tensor
        right: torch.Tensor

    data = TensorDict({"x": torch.randn(4, 3), "inner": {"y": torch.randn(4, 2)}}, [4])
    pairs = Pair(torch.randn(4, 2), torch.randn(4), batch_size=[4])
    model = TensorDictSequential(
        TensorDictModule(nn.Linear(3, 2), ["x"], ["hidden"]),
        TensorDictModule(torch.mul, ["hidden", ("inner", "y")], ["out"]),
    )
    ensemble = TensorDict.from_modules(*(nn.Linear(3, 2) for _ in range(3)))

    def member(inputs, parameters):
        with parameters.to_module(model[0].module):
            return model(inputs)

    data.clone().memmap_("saved")
    return {
        **entries("stacked", torch.stack([data, data * 2], 1).reshape(8)[::3]),
        **entries("maths", (torch.cat([data, data]).sin() + 1).abs().sqrt()),
        **entries("masked", data[data["x"][:, 0] > 0]),
        **entries("loaded", TensorDict.load_memmap("saved").clone()),
        **entries("ensemble", torch.vmap(member, (None, 0))(data, ensemble)),
        **entries("module", model(data.clone())),
        "pairs": torch.cat([pairs, pairs[:2]]).left,
        "text": list(repr(data).encode()),
    }


def pendulum_and_actor():
    from tensordict.nn import NormalParamExtractor, TensorDictModule
    from torchrl import envs
    from torchrl.modules import MLP, ProbabilisticActor, TanhNormal

    transform = envs.Compose(
        envs.UnsqueezeTransform(-1, in_keys=["th", "thdot"], in_keys_inv=["th", "thdot"]),
        envs.CatTensors(["th", "thdot"], "observation", del_keys=False),
        envs.StepCounter(10),
    )
    env = envs.TransformedEnv(envs.PendulumEnv(), transform)
    env.set_seed(0)
    network = nn.Sequential(MLP(2, 2, num_cells=[8]), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=env.action_spec,
        distribution_class=TanhNormal,
        return_log_prob=True,
    )
    return env, actor


def total_loss(losses):
    return sum(value for key, value in losses.items() if key.startswith("loss"))


@program(tolerance=1e-3)
def torchrl_ppo():
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
    from torchrl.modules import MLP, ValueOperator
    from torchrl.objectives import ClipPPOLoss
    from torchrl.objectives.value import GAE

    env, actor = pendulum_and_actor()
    critic = ValueOperator(MLP(2, 1, num_cells=[8]), in_keys=["observation"])
    advantage = GAE(gamma=0.9, lmbda=0.9, value_network=critic)
    objective = ClipPPOLoss(actor, critic)
    optimizer = torch.optim.SGD(objective.parameters(), 1e-3)
    buffer = ReplayBuffer(storage=LazyTensorStorage(16), sampler=SamplerWithoutReplacement())
    results = {"random rollout": env.rollout(5)["next", "reward"]}
    for number, batch in enumerate(Collector(env, actor, frames_per_batch=16, total_frames=32)):
        with torch.no_grad():
            buffer.extend(advantage(batch))
        losses = objective(buffer.sample(8))
        optimizer.zero_grad()
        total_loss(losses).backward()
        optimizer.step()
        results |= entries(number, losses) | {f"advantage {number}": batch["advantage"].clone()}
    return results | dict(actor.state_dict())


@program(tolerance=1e-4)
def torchrl_sac():
    from torchrl.data import LazyMemmapStorage, TensorDictReplayBuffer
    from torchrl.modules import MLP, ValueOperator
    from torchrl.objectives import SACLoss, SoftUpdate

    env, actor = pendulum_and_actor()
    critic = ValueOperator(MLP(3, 1, num_cells=[8]), in_keys=["observation", "action"])
    objective = SACLoss(actor, critic, action_spec=env.action_spec)
    updater = SoftUpdate(objective, eps=0.9)
    optimizer = torch.optim.SGD(objective.parameters(), 1e-2)
    buffer = TensorDictReplayBuffer(storage=LazyMemmapStorage(32), batch_size=8)
    with torch.no_grad():
        buffer.extend(env.rollout(10, actor))
    for _ in range(2):
        losses = objective(buffer.sample())
        optimizer.zero_grad()
        total_loss(losses).backward()
        optimizer.step()
        updater.step()
    return entries("loss", losses) | entries("target", objective.target_qvalue_network_params)
