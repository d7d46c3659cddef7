"""The learner is an ordinary LightningModule, so your own Trainer, loggers and callbacks can run it."""

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import grader

if __name__ == "__main__":
    learner = grader.learner("chemistry", steps=400)
    saver = ModelCheckpoint("runs/own")
    # One batch is one round, and the learner stops the Trainer when its steps are spent.
    trainer = Trainer(
        max_epochs=1,
        devices=1,
        accelerator="cpu",
        logger=CSVLogger("runs/own"),
        callbacks=[saver],
        log_every_n_steps=1,
    )
    trainer.fit(learner)
    print(grader.load(saver.best_model_path).graph)
    print(f"success {trainer.callback_metrics['success']:.2f}")
