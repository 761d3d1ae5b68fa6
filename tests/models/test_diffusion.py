"""The worked numbers of the method, and the samplers beside `diffusers`."""

from dataclasses import replace

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler
from synthetic import random_batch

from actuo.batch import Shapes
from actuo.models.chunk import NetworkConfig
from actuo.models.diffusion import Diffusion, DiffusionConfig
from actuo.nn import diffusion
from actuo.nn.encoders import VisionConfig

SHAPES = Shapes(state=3, action=2, cameras=0, history=2, horizon=8, image_size=16)
CONFIG = DiffusionConfig(NetworkConfig("mlp", 16, 1), VisionConfig())
SCHEDULE = {"num_train_timesteps": 100, "beta_schedule": "squaredcos_cap_v2"}


def test_the_worked_example():
    noisy = diffusion.add_noise(torch.tensor(0.5), torch.tensor(1.0), 0.9)
    assert noisy.item() == pytest.approx(0.790569, abs=1e-6)
    assert diffusion.estimate_clean(noisy, torch.tensor(0.95), 0.9).item() == pytest.approx(0.51667, abs=1e-5)


@pytest.mark.parametrize("steps", [50, 100, 1000])
@pytest.mark.parametrize("shape", ["cosine", "linear", "scaled_linear", "sigmoid"])
def test_the_schedules_are_those_of_diffusers(shape, steps):
    expected = DDPMScheduler(steps, 0.001, 0.03, shape.replace("cosine", "squaredcos_cap_v2")).alphas_cumprod
    ours = diffusion.NoiseSchedule(shape, steps, 0.001, 0.03).alpha_bars
    torch.testing.assert_close(torch.tensor(ours), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("preconditioned", [False, True])
@pytest.mark.parametrize(
    ("sampler", "steps", "spacing"),
    [
        ("ddpm", 100, "leading"),
        ("ddpm", 10, "leading"),
        ("ddpm", 20, "trailing"),
        ("ddim", 100, "leading"),
        ("ddim", 10, "leading"),
        ("ddim", 16, "leading"),
        ("ddim", 10, "trailing"),
    ],
)
@torch.no_grad()
def test_whole_samples_equal_those_of_diffusers(sampler, steps, spacing, preconditioned):
    torch.manual_seed(0)
    config = replace(
        CONFIG, sampler=sampler, sampling_steps=steps, spacing=spacing, preconditioned=preconditioned
    )
    model, observation = Diffusion(config, SHAPES).eval(), random_batch(SHAPES).observation
    generator = torch.Generator().manual_seed(1)
    noise = torch.stack([torch.randn(3, 8, 2, generator=generator) for _ in range(model.noise_draws)], dim=1)

    scheduler = {"ddpm": DDPMScheduler, "ddim": DDIMScheduler}[sampler](**SCHEDULE, timestep_spacing=spacing)
    scheduler.set_timesteps(steps)
    chunk, context = torch.randn(3, 8, 2, generator=generator.manual_seed(1)), model.encoder(observation)
    for step in scheduler.timesteps:
        predicted = model.predict_noise(chunk, step.expand(3, 1), context, observation.action_mask)
        chunk = scheduler.step(predicted, step, chunk, generator=generator).prev_sample

    torch.testing.assert_close(model.sample(observation, noise), chunk, atol=5e-4, rtol=0)
    assert chunk.abs().max() <= 1
