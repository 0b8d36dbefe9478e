"""A Hugging Face Trainer script with its own rotation off, whose best step is an early one."""

import argparse
import os
import signal

import torch
import transformers

BEST_STEP = 8


class Job(transformers.Trainer):
    die_at = None

    def _save_optimizer_and_scheduler(self, output_dir):
        if self.state.global_step == self.die_at:  # The weights are written, and nothing else.
            os.kill(os.getpid(), signal.SIGKILL)
        super()._save_optimizer_and_scheduler(output_dir)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("--resume")
    parser.add_argument("--die-at", type=int)
    parser.add_argument("--result")
    args = parser.parse_args()
    transformers.set_seed(0)
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 8, "vocab_size": 32}
    config = transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0)
    texts = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 8))]
    options = transformers.TrainingArguments(
        args.output,
        use_cpu=True,
        max_steps=40,
        learning_rate=0.01,
        eval_strategy="steps",
        eval_steps=4,
        save_steps=4,
        load_best_model_at_end=True,
        metric_for_best_model="error",
        greater_is_better=False,
        report_to=[],
        disable_tqdm=True,
    )
    job = Job(
        transformers.GPT2LMHeadModel(config),
        options,
        train_dataset=texts,
        eval_dataset=texts[:8],
        compute_metrics=lambda _: {"error": abs(job.state.global_step - BEST_STEP)},
    )
    job.die_at = args.die_at
    job.train(resume_from_checkpoint=args.resume)
    torch.save(job.model.state_dict(), args.result)


if __name__ == "__main__":
    main()
