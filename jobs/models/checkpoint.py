from django.db import models

from jcs_common.db.leases import Leasable
from jobs.models.attempt import Attempt
from jobs.models.job import Job
from storage.models import Tree


class Checkpoint(models.Model):
    """A job's $JCS_CHECKPOINT as it was saved to the store. The one with the highest id is the newest."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="checkpoints")
    attempt = models.PositiveIntegerField(null=True, blank=True, help_text="Its number; null if a rerun was given it.")
    saved_at = models.DateTimeField(help_text="When the folder was like this.")
    size = models.PositiveBigIntegerField(help_text="Bytes.")
    tree = models.ForeignKey(Tree, models.PROTECT, related_name="+")
    stats = models.BinaryField(help_text="Its files' times and modes, and its links.")

    def __str__(self) -> str:
        return f"checkpoint of {self.job}"


class FolderState(models.TextChoices):
    UNSAVED = "unsaved"
    SAVED = "saved"  # The store has all that the attempt left.
    FAILED = "failed"  # What the attempt left could not be saved.
    SUPERSEDED = "superseded"  # A later attempt has started in another folder, so this one is removed.


class CheckpointFolder(Leasable):
    """The saving or removal of an attempt's $JCS_CHECKPOINT. The row is made when there is first such work to do."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, related_name="checkpoint_folder")
    state = models.CharField(choices=FolderState, default=FolderState.UNSAVED)
    is_wanted = models.BooleanField(default=False, help_text="A job or a user waits for it to be saved.")
    reruns = models.ManyToManyField(Job, blank=True, related_name="awaited_folders", help_text="They start from it.")
    size_class = models.PositiveSmallIntegerField(default=0, help_text="Whose threads save it.")
    failures = models.PositiveIntegerField(default=0, help_text="Saves that failed in a row.")
    message = models.TextField(blank=True, help_text="Why the last one failed.")

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="checkpoint_folder_by_due")
        ]

    def __str__(self) -> str:
        return f"checkpoint folder of {self.attempt}"
