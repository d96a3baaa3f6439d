"""The sections of the report. Each module adds text, tables and figures to a ReportBuilder."""
